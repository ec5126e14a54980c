"""What unpatched vLLM does for a campaign on traffic: it turns drawn windows into tokens, and rates timed replies."""

from collections.abc import Sequence
from functools import cache
from random import Random

from paddock.adapters.engines.engine import Engine
from paddock.adapters.hub import Vocabulary
from paddock.adapters.load import closed_loop
from paddock.adapters.vllm import control, probing
from paddock.domain.audit.evidence import Rating, Request, Tokens
from paddock.domain.audit.probe import WORDS
from paddock.domain.audit.sampling import penalised
from paddock.domain.contest import windows
from paddock.domain.contest.correctness import sampling_fault
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import (
    Draw,
    DrawnWindow,
    Forced,
    Forcing,
    Launch,
    Question,
    Reference,
    Window,
    audited,
    timed,
)
from paddock.domain.stream import Reply
from paddock.domain.traffic.filling import Filler
from paddock.domain.traffic.request import Chat, follows_of, text_of
from paddock.domain.traffic.reuse import BLOCK_TOKENS, PrefixCache, blocks_of
from paddock.domain.traffic.rules import Sampling, TrafficRules
from paddock.domain.workload import Pooled

# Rating a sampled token costs a request, so a seat has this many rated for each of `scoring.checked_requests`.
SAMPLED_TOKENS = 4
_AT_ONCE = 16
# A reply's text depends only on the last few tokens before it.
_CONTEXT_TOKENS = 16


class WindowWriter:
    """Turns a round's drawn windows into what both engines are sent."""

    def __init__(self, referee: Engine, manifest: Manifest, weights: Vocabulary) -> None:
        self._referee, self._manifest, self._has_chat = referee, manifest, weights.has_chat_template
        self._rules = manifest.traffic or TrafficRules()
        self._filler = cache(
            lambda: Filler(lambda text: weights.tokenizer().encode(text, add_special_tokens=False).ids)
        )

    def write(self, drawn: Draw) -> tuple[tuple[Question, ...], tuple[Window, ...]]:
        written = [self._window(each, at, f"{drawn.seed}:{at}") for at, each in enumerate(drawn.windows)]
        return tuple(each for questions, _ in written for each in questions), tuple(window for _, window in written)

    def _window(self, drawn: DrawnWindow, number: int, seed: str) -> tuple[list[Question], Window]:
        questions = closed_loop(lambda request: self._question(request, seed), drawn.requests, _AT_ONCE)
        earlier = [self._prompt(request, seed)[0] for request in drawn.earlier]
        shared = {
            max((_common_prefix(question.prompt_tokens, other) for other in earlier), key=len, default=())
            for question in questions
        }
        warm = sorted(
            prefix
            for prefix in shared
            if len(prefix) >= BLOCK_TOKENS and not any(other[: len(prefix)] == prefix for other in shared - {prefix})
        )
        held = PrefixCache()
        for prefix in warm:
            held.add(blocks_of(prefix))
        held.reused = 0
        for question in questions:
            held.add(blocks_of(question.prompt_tokens))
        return questions, Window(
            warm=tuple(warm),
            due_s=tuple(windows.due_s(drawn, self._manifest.level_of(number).load, self._rules, seed)),
            follows=follows_of(drawn.requests),
            prefix_reuse=held.reused / sum(len(question.prompt_tokens) for question in questions),
        )

    def _prompt(self, request: Pooled, seed: str) -> tuple[Tokens, Chat]:
        """A patch can ignore `cache_salt`, so a prompt begins with tokens that were drawn for its window."""
        if request.input_length:
            return tuple(self._filler().fill(request, request.number, seed)), ()
        nonce = " " + " ".join(Random(seed).choices(WORDS, k=windows.NONCE_WORDS)) + "\n"
        if request.token_ids:
            # The first may be the one that a model expects at every start.
            first, *rest = request.token_ids
            return (first, *control.tokenize_text(self._referee, nonce, special=False), *rest), ()
        opening, *later = request.messages
        chat = ({**opening, "content": nonce + text_of(opening)}, *later)
        if self._is_chat(request) and (tokens := self._rendered(chat)):
            return tokens, chat
        return control.tokenize_text(self._referee, nonce + request.text), ()

    def _is_chat(self, request: Pooled) -> bool:
        return self._has_chat and not request.is_raw

    def _rendered(self, chat: Chat) -> Tokens:
        """No tokens, if the model's template refuses the chat. One such row must not hold up its round for ever."""
        try:
            return control.tokenize_chat(self._referee, chat, continued=chat[-1]["role"] == "assistant")
        except control.RequestFailed as failure:
            if "HTTP 400" in str(failure):
                return ()
            raise

    def _question(self, request: Pooled, seed: str) -> Question:
        manifest, referee, (tokens, chat) = self._manifest, self._referee, self._prompt(request, seed)
        longest, opening = windows.longest_reply(request, manifest), manifest.workload.opening_tokens
        # A chat's template can push a prompt that fitted over the limit.
        room = manifest.engine.max_model_len - longest - 1
        is_cut, is_refused = (
            len(tokens) > room - opening * (not request.input_length),
            self._is_chat(request) and not chat,
        )
        if is_cut:
            tokens, chat = tokens[-(room - opening) :], ()
        # Answers that were stored for the pool do not fit a random opening. A trace's prompt is new each time.
        if opening and not request.input_length:
            [start] = control.random_openings(referee, [tokens], opening)
            text = control.spell(referee, tokens[-_CONTEXT_TOKENS:], start) if chat else None
            begun = (*chat, {"role": "assistant", "content": text}) if text and text.strip() else ()
            if begun and 0 < len(spelled := self._rendered(begun)) <= room:
                tokens, chat = spelled, begun
            else:
                # The same tokens can be asked for on the completions route.
                tokens, chat = (*tokens, *start), ()
        settings = request.settings | {"max_tokens": longest}
        return Question(
            line=request.line,
            prompt_tokens=tokens,
            truncated=is_cut,
            untemplated=is_refused,
            reply_tokens=() if request.output_length else control.reply(referee, tokens, **settings),
            exact_length=request.output_length,
            messages=chat,
            sampling=Sampling(**{name: settings[name] for name in settings.keys() & Sampling.model_fields}),
            tier=windows.tier_of(request, self._rules),
        )


def rate_replies(referee: Engine, launches: Sequence[Launch], reference: Reference, manifest: Manifest) -> Forcing:
    """Every greedy token is rated, and a draw of the sampled ones that no engine could foresee."""
    teacher, pairs = probing.Teacher(referee), timed(launches, reference)
    sampled = [(at, k) for at, (q, _) in enumerate(pairs) if q.sampling.temperature for k in range(q.reply_length)]
    drawn = set(Random().sample(sampled, min(len(sampled), SAMPLED_TOKENS * manifest.scoring.checked_requests)))

    def force(replies: Sequence[tuple[Question, Reply]], places: set[tuple[int, int]]) -> tuple[Forced, ...]:
        rated = [
            [k for k in range(len(reply.token_ids)) if not question.sampling.temperature or (at, k) in places]
            for at, (question, reply) in enumerate(replies)
        ]
        asked = [
            (Request(body=question.sampling.model_dump()), question.prompt_tokens, [reply.token_ids[:k] for k in own])
            for (question, reply), own in zip(replies, rated, strict=True)
        ]
        return tuple(
            _forced(referee, question, reply.token_ids, dict(zip(own, ratings, strict=True)))
            for (question, reply), own, ratings in zip(replies, rated, teacher.rate(asked), strict=True)
        )

    candidate = force([(question, pair.candidate) for question, pair in pairs], drawn)
    # The baseline's sampled tokens matter only as a control, where the candidate's are in doubt.
    is_in_doubt = sampling_fault([question for question, _ in pairs], candidate, manifest.tolerance)
    return Forcing(
        candidate=candidate,
        baseline=force([(question, pair.baseline) for question, pair in pairs], drawn if is_in_doubt else set()),
        audits=force([(each.but(sampling=Sampling()), reply) for each, reply in audited(launches, reference)], set()),
    )


def _common_prefix(one: Tokens, other: Tokens) -> Tokens:
    return one[: next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def _forced(referee: Engine, question: Question, tokens: Tokens, ratings: dict[int, Rating]) -> Forced:
    text = control.spell(referee, question.prompt_tokens[-_CONTEXT_TOKENS:], tokens)
    forced = Forced(line=question.line, token_ids=tokens, logprobs=(), gaps=(), text=text)
    if question.sampling.temperature:
        return forced.but(ratings=ratings)
    options = [penalised(ratings[at], tokens[:at], token, dict(question.sampling)) for at, token in enumerate(tokens)]
    return forced.but(
        logprobs=tuple(ratings[at].top.get(token, min(ratings[at].top.values())) for at, token in enumerate(tokens)),
        gaps=tuple(max(each.values()) - each[token] for each, token in zip(options, tokens, strict=True)),
    )
