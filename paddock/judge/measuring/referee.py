"""The referee teacher-forces replies that were timed. Which ones is drawn afterwards, so no engine can foresee it."""

from collections.abc import Sequence
from functools import cache
from math import ceil
from random import Random

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine
from paddock.adapters.load import closed_loop
from paddock.domain.stream import Reply
from paddock.domain.text import listed
from paddock.domain.traffic.rules import Sampling
from paddock.judge.audit.evidence import Rating, Request, Tokens
from paddock.judge.audit.sampling import penalised
from paddock.judge.checks import sampling_fault
from paddock.judge.evidence import Forced, Forcing, Launch, Pair, Question, Role
from paddock.judge.measuring.probing import Teacher, ratings_under
from paddock.judge.measuring.questions import CONTEXT_TOKENS
from paddock.judge.measuring.replay import request_of
from paddock.judge.pool import INERT, negative_penalties
from paddock.judge.rules import Rules

# Every launch has some checked, since a patch could cheat in only some of its launches.
LEAST_CHECKED = 8
# Rating a sampled token costs a request, so a launch has this many rated for each reply that is checked.
SAMPLED_TOKENS = 8
# A reply with a gap this large has each token spelled, to show a reader where it went wrong.
SHOWN_GAP = 0.1
_AT_ONCE = 32
# Fields that leave the choice of each token alone, and those whose effect the referee's own logprobs show.
_NEUTRAL = {
    *("max_tokens", "max_completion_tokens", "ignore_eos", "stop", "stop_token_ids", "include_stop_str_in_output"),
    *("seed", "logprobs", "top_logprobs", "skip_special_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
}
_MASKS = {"response_format", "structured_outputs", "reasoning_effort"}


def force(referee: Engine, launch: Launch, earlier: Sequence[Launch], rules: Rules) -> Forcing:
    """The first launches make up half of `scoring.checked_requests`, which leaves half to a confirmation."""
    teacher, pairs, chance = Teacher(referee), launch.pairs, Random()
    before = [(pair.question, theirs) for each in earlier for pair, _, theirs in each.checked]
    count = max(LEAST_CHECKED, ceil(rules.scoring.checked_requests / 2) - len(before))
    # Each level has its share, however few its requests.
    ranks = [rank for each in launch.stretches for rank in _shuffled(len(each.pairs), chance)]
    places = sorted(sorted(range(len(pairs)), key=ranks.__getitem__)[:count])
    questions, masked = [pairs[at].question for at in places], [_needs_its_request(pairs[at]) for at in places]

    def rate(each: Sequence[tuple[Question, Reply, bool]], most_sampled: int) -> list[Forced]:
        taught = [range(0 if is_masked or _unrated(q) else len(reply.token_ids)) for q, reply, is_masked in each]
        sampled = [(at, k) for at, own in enumerate(taught) if each[at][0].sampling.temperature for k in own]
        skipped = set(chance.sample(sampled, max(len(sampled) - most_sampled, 0)))
        rated = [[k for k in own if (at, k) not in skipped] for at, own in enumerate(taught)]
        ratings = teacher.rate(
            [
                (Request(body=question.sampling.model_dump()), question.prompt_tokens, [r.token_ids[:k] for k in own])
                for (question, r, _), own in zip(each, rated, strict=True)
            ]
        )

        def forced(at: int) -> Forced:
            (question, reply, is_masked), found = each[at], dict(zip(rated[at], ratings[at], strict=True))
            if is_masked and reply.token_ids and not _unrated(question):
                body = request_of(referee, question, "referee")[1]
                found = dict(enumerate(ratings_under(referee, body, reply.token_ids)))
            return _forced(referee, question, reply.token_ids, found)

        return closed_loop(forced, range(len(each)), _AT_ONCE)

    def rate_side(role: Role, most_sampled: int) -> list[Forced]:
        return rate([*zip(questions, (getattr(pairs[at], role) for at in places), masked, strict=True)], most_sampled)

    candidate = rate_side("candidate", SAMPLED_TOKENS * count)
    # The baseline's sampled tokens matter only as a control, where the candidate's are in doubt.
    so_far = [*before, *zip(questions, candidate, strict=True)]
    in_doubt = sampling_fault([each for each, _ in so_far], [each for _, each in so_far], rules.tolerance)
    own, theirs = (
        rate([(launch.untimed, reply, False)], 0)[0] if reply else None
        for reply in (launch.with_logprobs, launch.baseline_with_logprobs)
    )
    return Forcing(
        places=places,
        baseline=rate_side("baseline", SAMPLED_TOKENS * count * bool(in_doubt)),
        candidate=candidate,
        with_logprobs=own,
        baseline_with_logprobs=theirs,
    )


def _needs_its_request(pair: Pair) -> bool:
    """Whether its prompt's tokens do not say all: it has a grammar or an image, or is rendered otherwise."""
    fields, counted = pair.question.fields, (pair.baseline.usage or (0,))[0]
    is_forced = fields.get("tool_choice", "auto") not in ("auto", "none") or "'strict': True" in str(
        fields.get("tools")
    )
    is_other = counted != len(pair.question.prompt_tokens)
    return pair.question.is_free and (is_forced or is_other or bool(fields.keys() & _MASKS))


def _unrated(question: Question) -> str | None:
    others = question.fields.keys() - {*Sampling.model_fields, *INERT, *_NEUTRAL, *_MASKS}
    others.update(negative_penalties(question.fields))
    return f"logprobs do not show the effect of {listed(sorted(others))}" if others else None


def _shuffled(count: int, chance: Random) -> list[int]:
    return chance.sample(range(count), count)


def _forced(referee: Engine, question: Question, tokens: Tokens, ratings: dict[int, Rating]) -> Forced:
    forced = Forced(line=question.line, token_ids=tokens, logprobs=(), gaps=(), unrated=_unrated(question))
    if not question.is_free:
        forced = forced.but(text=control.spell(referee, question.prompt_tokens[-CONTEXT_TOKENS:], tokens))
    if question.sampling.temperature or not ratings:
        return forced.but(ratings=ratings)
    tokens = tokens[: len(ratings)]
    options = [penalised(ratings[at], tokens[:at], token, dict(question.sampling)) for at, token in enumerate(tokens)]
    forced = forced.but(
        logprobs=tuple(ratings[at].top.get(token, min(ratings[at].top.values())) for at, token in enumerate(tokens)),
        gaps=tuple(max(each.values()) - each[token] for each, token in zip(options, tokens, strict=True)),
    )
    if max(forced.gaps) < SHOWN_GAP:
        return forced
    spell = cache(lambda token: control.detokenize(referee, (token,)))
    best = (max(each, key=each.__getitem__) for each in options)
    return forced.but(written=tuple(map(spell, tokens)), expected=tuple(map(spell, best)))
