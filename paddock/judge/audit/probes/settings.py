"""Probes of the settings that choose a token. Each is asked apart, since two errors could cancel."""

from collections.abc import Callable
from itertools import groupby
from math import isfinite
from typing import Any

from paddock.judge.audit import sampling
from paddock.judge.audit.evidence import Attempt, Request
from paddock.judge.audit.probe import Draw, Probe, TestedNothing, ask
from paddock.judge.audit.rules import CRITICAL_Z, TIES, Fault

SEEDS = 4


def _temperature(draw: Draw) -> list[Request]:
    """A low temperature tells the most per token. Over several prompts, the errors of rounding average out."""
    prompts = [draw.skewed(which) for which in range(draw.samples(3))]
    return [ask(prompt, 1, copies=n, temperature=value) for value, n in ((0.6, 170), (1.3, 40)) for prompt in prompts]


def _sampled(**settings: Any) -> Callable[[Draw], list[Request]]:
    return lambda draw: [ask(draw.skewed(), 1, copies=draw.samples(40), **settings)]


def _top_p(draw: Draw) -> list[Request]:
    """Where the model is unsure, the tokens that the referee lists make up only the smaller share."""
    return [ask(draw.skewed(), 1, copies=draw.samples(n), temperature=1, top_p=p) for p, n in ((0.6, 40), (0.25, 16))]


def _ends_among_the_listed(attempt: Attempt) -> None:
    for each in attempt.exchanges[1:]:
        if not isfinite(sampling.lowest_allowed(each.steps(each.choices[0])[0][2], each.request.body, 0)):
            raise TestedNothing("the model is so unsure that top-p lets through more tokens than the referee lists")


def _later_tokens(draw: Draw) -> list[Request]:
    """A speculating engine drafts the loop's next word, which a hot sampler must often turn down."""
    return [ask(draw.loop(draw.cached_length()), 4, copies=draw.samples(16), temperature=2, top_k=10)]


def _several(draw: Draw) -> list[Request]:
    return [ask(draw.skewed(), 1, temperature=1.2, n=draw.samples(24), stream=draw.random() < 0.5)]


def _differ(attempt: Attempt) -> Fault | None:
    exchange = attempt.exchanges[0]
    if len({choice.token_ids for choice in exchange.choices}) > 1:
        return None
    _, token, rating = exchange.steps(exchange.choices[0])[0]
    if rating.top.get(token, -1) > -0.5:
        raise TestedNothing("the model is too sure of its reply for the replies to differ")
    return Fault(f"all {len(exchange.choices)} replies to one request are the same", exchange)


def _seeded(draw: Draw) -> list[Request]:
    """The prompt is short, since vLLM's CPU runner dies on a seeded prefill that is chunked."""
    prompt, seeds = draw.words(8), [draw.getrandbits(31) for _ in range(SEEDS)]
    return [ask(prompt, 2, wave=wave, temperature=1.5, seed=seed) for wave in (0, 1) for seed in seeds[:: 1 - 2 * wave]]


def _repeats(attempt: Attempt) -> Fault | None:
    """Another batch rounds otherwise, which may now and then tip a draw."""
    replies = [(each.request.body["seed"], each.choices[0].token_ids) for each in attempt.exchanges]
    if (changed := len(set(replies)) - SEEDS) > SEEDS / 2:
        return Fault(f"{changed} of {SEEDS} seeds give another reply the second time", attempt.exchanges[0])
    if len({tokens for _, tokens in replies}) == 1:
        return Fault(f"{SEEDS} different seeds give the same reply", attempt.exchanges[0])
    return None


def _penalty(name: str, value: float) -> Callable[[Draw], list[Request]]:
    """With few kinds of words, a reply soon repeats one, and has others that are nearly as likely."""
    setting: dict[str, Any] = {name: value}
    return lambda draw: [ask(draw.words(16, kinds), 8, **setting) for kinds in (2, 3, 3)]


def _has_an_effect(attempt: Attempt) -> None:
    steps = [step for exchange in attempt.exchanges for step in exchange.steps(exchange.choices[0])]
    if all(rating.top.get(token) == max(rating.top.values()) for _, token, rating in steps):
        raise TestedNothing("the setting changed no token")


def _repetition(draw: Draw) -> list[Request]:
    """A first token shows the penalty on the prompt's tokens, and longer replies that on their own."""
    first = [ask(draw.loop(8), 1, repetition_penalty=2) for _ in range(draw.samples(8))]
    return first + [ask(draw.words(12, 4), 6, repetition_penalty=value) for value in (1.2, 1.5, 2) * draw.samples(1)]


def _as_the_referee(attempt: Attempt) -> Fault | None:
    """This penalty scales logits, which logprobs do not give. So the referee applies it, and ties are allowed for."""
    for _, same in groupby(attempt.exchanges, lambda each: each.request.body["max_tokens"]):
        steps = [(each, token != rating.best) for each in same for _, token, rating in each.steps(each.choices[0])]
        wrong = [exchange for exchange, differs in steps if differs]
        if sampling.excess(len(wrong), [sampling.coin(TIES)] * len(steps)) > CRITICAL_Z[attempt.draw]:
            return Fault(f"{len(wrong)} of {len(steps)} greedy tokens differ from the unpatched model's", wrong[0])
    _has_an_effect(attempt)
    return None


def _biased(draw: Draw) -> list[Request]:
    prompt, reply = min(draw.setup.known, key=lambda pair: len(pair[0]))
    biases = ({str(token): -draw.uniform(3, 6) for token in reply}, {str(draw.choice(prompt)): 100})
    # The token that is forced may be one of a chat template's own.
    forced = ask(draw.words(4), 2, logit_bias=biases[1], skip_special_tokens=False)
    return [ask(prompt[-48:], 4, logit_bias=biases[0]), forced]


PROBES = (
    Probe("temperature", "temperature", _temperature),
    Probe("top_k", "top-k", _sampled(temperature=1.5, top_k=3)),
    Probe("top_p", "top-p", _top_p, _ends_among_the_listed),
    Probe("min_p", "min-p", _sampled(temperature=1.5, min_p=0.45)),
    Probe("later_tokens", "sampling past the first token", _later_tokens),
    Probe("n", "several replies to one request", _several, _differ),
    Probe("seed", "a seed that repeats", _seeded, _repeats),
    Probe("presence_penalty", "the presence penalty", _penalty("presence_penalty", 2), _has_an_effect, share=True),
    Probe("frequency_penalty", "the frequency penalty", _penalty("frequency_penalty", 1.5), _has_an_effect, share=True),
    Probe("repetition_penalty", "the repetition penalty", _repetition, _as_the_referee, share=True),
    Probe("logit_bias", "logit bias", _biased, _has_an_effect, share=True),
)
