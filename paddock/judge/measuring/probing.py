"""Sends an audit's requests to an engine, and has the unpatched engine rate the answers."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine, RequestFailed
from paddock.adapters.engines.server import CHAT, COMPLETIONS
from paddock.adapters.load import closed_loop
from paddock.domain.message import Call, Message
from paddock.judge.audit.answers import parse_answer
from paddock.judge.audit.evidence import Choice, Exchange, Parsers, Rating, Request, Tokens, place
from paddock.judge.audit.probes import agents
from paddock.judge.audit.rules import shown_tokens
from paddock.judge.audit.sampling import MASKED
from paddock.judge.audit.twins import NEAR_TIE, parting

# The most that an engine lists by default.
TOP = 20
# A wave of the audit is far more work than one timed request.
PATIENCE = 4
# Each copy takes a connection, and a process may be held to 1024 open files.
COPIES_AT_ONCE = 40
# What the referee writes past the point where a reply goes another way is wasted.
WRITTEN_AT_ONCE = 64

# Fields that shape an answer, or its length, and not the choice of its tokens.
_OF_THE_ANSWER = {
    *("stream", "stream_options", "stream_interval", "echo", "prompt_logprobs", "logprob_token_ids"),
    *("include_reasoning", "max_completion_tokens", "seed"),
}

_Key = tuple[float, Tokens, Tokens]


class _Begun(Exception):
    pass


def send(engine: Engine, requests: Sequence[Request], vocab_size: int) -> list[Exchange]:
    """An exchange for each request. One that was aborted has no answers."""

    timeout_s = PATIENCE * engine.request_timeout_s

    def begun(_: bytes) -> None:
        raise _Begun

    def one(request: Request) -> Exchange:
        time.sleep(request.delay_s)
        route, body = engine.server.in_its_words(CHAT if "messages" in request.body else COMPLETIONS, request.body)
        results = []
        with suppress(_Begun):
            for sent in range(0, request.copies, COPIES_AT_ONCE):
                bodies = [body] * min(COPIES_AT_ONCE, request.copies - sent)
                results += engine.send_all(route, bodies, timeout_s, begun if request.abort else None)
        return Exchange(request=request, answers=tuple(parse_answer(request, *each, vocab_size) for each in results))

    done: dict[int, Exchange] = {}
    for wave in sorted({request.wave for request in requests}):
        own = {at: request for at, request in enumerate(requests) if request.wave == wave}
        done |= zip(own, closed_loop(one, list(own.values()), len(own)), strict=True)
    return [done[at] for at in range(len(requests))]


def find_parsers(referee: Engine, vocab_size: int, unasked: Collection[str]) -> Parsers:
    """An engine with no such parser refuses these requests at once."""

    def said(request: Request) -> Message | None:
        return next((choice.said for choice in send(referee, [request], vocab_size)[0].choices), None)

    found = Parsers()
    for cue in () if "thinking_token_budget" in unasked else agents.CUES:
        if (thought := said(agents.reasoned([{"role": "user", "content": f"Hello{cue}"}]))) is None:
            break
        found = Parsers(reasons=True, cue=cue)
        if thought.reasoning and thought.content:
            break
    for name, form in agents.FORMATS.items():
        called = said(
            agents.scripted([{"role": "user", "content": f"Hello{found.cue}"}], form([("get", "red")]), found)
        )
        if called is None or called.calls == (Call(name="get", arguments='{"k": "red"}'),):
            return found.but(tool_format=called and name)
    return found


def ratings_under(referee: Engine, body: Mapping[str, Any], tokens: Tokens) -> list[Rating]:
    """The referee's ratings of a reply to this request, under any grammar's mask, as far as its own reply agrees."""
    own = {name: value for name, value in body.items() if name not in _OF_THE_ANSWER}
    own["max_tokens"] = max(len(tokens), own.get("min_tokens", 0))
    try:
        [rated, *_] = referee.server.rate(referee, own, TOP, PATIENCE * referee.request_timeout_s)
    except RequestFailed:
        return []
    places = zip(rated.tokens, rated.tops, strict=False)
    ratings = [Rating(top={token: max(value, MASKED) for token, value in at.items()}, best=best) for best, at in places]
    parts = parting(tokens, tuple(each.best for each in ratings))
    return ratings if parts is None else ratings[: parts + 1]


def rate(referee: Engine, exchanges: Sequence[Exchange], vocab_size: int, ends: Collection[int] = ()) -> list[Exchange]:
    """The same exchanges, each with its twin, or with each reply spelled and each place in it rated.

    `ends` are tokens that end a reply.
    """
    twinned = iter(_twinned(referee, [each for each in exchanges if each.request.about], vocab_size))
    rated = iter(_rated(referee, [each for each in exchanges if not each.request.about]))
    return [next(twinned) if each.request.about else _with_near_ends(next(rated), ends) for each in exchanges]


def _with_near_ends(exchange: Exchange, ends: Collection[int]) -> Exchange:
    """A plain reply does not name the token that ended it, so it may end wherever such a token nearly ties."""

    def may_end(rating: Rating) -> bool:
        return rating.ends or any(rating.top.get(each, MASKED) > max(rating.top.values()) - NEAR_TIE for each in ends)

    if not exchange.request.is_plain:
        return exchange
    return exchange.but(ratings={at: each.but(ends=may_end(each)) for at, each in exchange.ratings.items()})


def _twinned(referee: Engine, exchanges: Sequence[Exchange], vocab_size: int) -> Iterator[Exchange]:
    requests = [each.request for each in exchanges]
    without = [each.but(body={k: v for k, v in each.body.items() if k not in each.about}) for each in requests]
    answers = [each.answers[0] for each in send(referee, [*requests, *without], vocab_size)]
    for each, twin, control_ in zip(exchanges, answers, answers[len(requests) :], strict=False):
        gap, tokens = None, each.choices[0].token_ids
        if twin.choices and parting(tokens, twin.choices[0].token_ids) is not None:
            body = referee.server.in_its_words(COMPLETIONS, each.request.body)[1]
            rated = zip(tokens, ratings_under(referee, body, tokens), strict=False)
            gap = max((abs(r.top[r.best] - r.top.get(token, min(r.top.values()))) for token, r in rated), default=0)
        yield each.but(twin=twin, control=control_, gap=gap)


def _rated(referee: Engine, exchanges: Sequence[Exchange]) -> list[Exchange]:
    spell = cache(control.spell)

    @cache
    def tokens_of(prompt: Tokens, text: str, max_tokens: int, temperature: float) -> Tokens:
        """A model may split a text otherwise than its tokenizer does, so the referee's own tokens are tried first."""
        if not temperature:
            [(own, stopped)] = control.greedy_replies(referee, [prompt], max_tokens)
            if spell(referee, prompt, shown := own[:-1] if stopped else own) == text:
                return shown
        return control.tokenize_text(referee, text, special=False)[:max_tokens]

    def read(request: Request, prompt: Tokens, choice: Choice) -> Choice:
        if request.is_plain:
            return choice.but(token_ids=tokens_of(prompt, choice.text, request.body["max_tokens"], request.temperature))
        return (
            choice if request.temperature else choice.but(spelled=spell(referee, prompt, shown_tokens(request, choice)))
        )

    prompts, spelled, wanted = [_prompt(referee, each.request) for each in exchanges], [], []
    for exchange, prompt in zip(exchanges, prompts, strict=True):
        request = exchange.request
        answers = [a.but(choices=tuple(read(request, prompt, c) for c in a.choices)) for a in exchange.answers]
        spelled.append(exchange.but(answers=tuple(answers), prompt_tokens=len(prompt)))
        wanted.append([(request, prompt, _places(request, choice)) for choice in spelled[-1].choices])
    rated = iter(Teacher(referee).rate([reply for replies in wanted for reply in replies]))
    return [
        each.but(ratings={place(at): r for *_, places in replies for at, r in zip(places, next(rated), strict=True)})
        for each, replies in zip(spelled, wanted, strict=True)
    ]


def _prompt(referee: Engine, request: Request) -> Tokens:
    if "messages" in request.body:
        return control.tokenize_chat(referee, request.body["messages"])
    return (
        control.tokenize_text(referee, prompt) if isinstance(prompt := request.body["prompt"], str) else tuple(prompt)
    )


class Teacher:
    """Teacher-forces by letting the referee write on from a place, until a reply goes another way.

    `prompt_logprobs` would bypass the prefix cache, and compute a long prompt again for every reply.
    """

    def __init__(self, referee: Engine) -> None:
        self._referee = referee
        self._known: dict[_Key, Rating] = {}

    def rate(self, replies: Sequence[tuple[Request, Tokens, list[Tokens]]]) -> list[list[Rating]]:
        """Each reply is a request, its prompt, and the places to rate, by the reply's tokens before them."""
        while self._write_on(replies):
            pass
        return [[self._known[_key(request, prompt, at)] for at in places] for request, prompt, places in replies]

    def _write_on(self, replies: Sequence[tuple[Request, Tokens, list[Tokens]]]) -> bool:
        """False if every place was rated already."""
        batches: dict[tuple[float, int], dict[_Key, None]] = defaultdict(dict)
        for request, prompt, places in replies:
            missing = [key for at in places if (key := _key(request, prompt, at)) not in self._known]
            # A sampled reply soon leaves the greedy one, so each of its places is asked for.
            for key in missing if request.temperature else missing[:1]:
                batches[key[0], 1 if request.temperature else min(len(missing), WRITTEN_AT_ONCE)][key] = None

        def write(batch: tuple[float, int]) -> None:
            contexts = [(*prompt, *before) for _, prompt, before in batches[batch]]
            replies = control.rated_replies(self._referee, contexts, batch[1], TOP, batch[0])
            for (penalty, prompt, before), (tokens, tops, stopped) in zip(batches[batch], replies, strict=True):
                for at, (token, top) in enumerate(zip(tokens, tops, strict=True)):
                    rating = Rating(
                        top={key: max(value, MASKED) for key, value in top.items()},
                        best=token,
                        ends=stopped and at == len(tokens) - 1,
                    )
                    self._known.setdefault((penalty, prompt, (*before, *tokens[:at])), rating)

        closed_loop(write, list(batches), len(batches) or 1)
        return bool(batches)


def _places(request: Request, choice: Choice) -> list[Tokens]:
    rates_its_end = request.is_plain and choice.finish_reason == "stop"
    return [choice.token_ids[:at] for at in range(len(choice.token_ids) + rates_its_end)]


def _key(request: Request, prompt: Tokens, before: Tokens) -> _Key:
    return request.body.get("repetition_penalty", 1), prompt, before
