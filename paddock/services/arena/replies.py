"""A model's reply: format the conversation, cut it, sample, and pick."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from paddock.adapters import chat_api
from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine, RequestFailed
from paddock.adapters.engines.server import Tokens
from paddock.adapters.ledger import models
from paddock.domain.arena.answers import Candidate, ChatReply
from paddock.domain.arena.capacity import owner_of
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.conversation import ChatRequest, Turn
from paddock.domain.arena.prompt import chat_messages, defused, format_prompt, framed_once, message_forms
from paddock.domain.arena.records import Model, TimedReply
from paddock.domain.arena.submission import Formatter, GenerationParams, ModelSubmission
from paddock.domain.arena.tidying import Tidier, tidy
from paddock.domain.errors import PlatformFault, Refused
from paddock.services.arena.arenas import get_arena
from paddock.services.arena.engines import REQUEST_TIMEOUT_S, limits, running_engine
from paddock.services.arena.progress import get_model
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform

_AS_IN_VLLM = {"temperature", "top_p", "min_p", "top_k", "presence_penalty", "frequency_penalty"}

OnText = Callable[[str], None]
"""Is given the reply piece by piece as it is written, or whole once it is chosen from several."""


@dataclass(frozen=True)
class Scorer:
    """A reward model or a judge on its engine. `limit` is the longest input, in tokens."""

    engine: Engine
    checkpoint: Checkpoint
    limit: int
    formatter: Formatter = field(default_factory=Formatter)

    def scores(self, request: ChatRequest, replies: Sequence[str]) -> list[float]:
        """Each reply's score, where higher is better. Of several labels, the last is the good one."""
        said = [Turn(sender=request.bot_name, message=reply) for reply in replies]
        answered = [request.but(chat_history=(*request.chat_history, turn)) for turn in said]
        answered = [defused(each, self.checkpoint.special_tokens) for each in answered]
        is_cross_encoder = not self.checkpoint.kv_bytes_per_token and len(self.checkpoint.labels) == 1
        if is_cross_encoder and self.formatter.uses_chat_template:
            texts = [each.chat_history[-1].message or "." for each in answered]
            return control.score_pairs(self.engine, answered[0].last_message or ".", texts, self.limit // 2)
        logits = control.classify(self.engine, [self._tokens(each) for each in answered], logits=True)
        return [row[-1] - (row[0] if len(row) > 1 else 0) for row in logits]

    def _tokens(self, answered: ChatRequest) -> Tokens:
        if self.formatter.uses_chat_template and self.checkpoint.has_chat_template:
            return _chat_tokens(self.engine, answered, self.formatter.truncate_by_message, self.limit, answered=True)
        # The conversation ends with the reply, and nobody is about to speak.
        formatter = Formatter(response_template="") if self.formatter.uses_chat_template else self.formatter
        return formatted(self.engine, answered, formatter, self.limit)[1]


class _HostFailed(PlatformFault):
    """Its message has the URL and the server's own words, which would tell a voter whose reply it was."""


def chat(platform: Platform, model_id: str, request: ChatRequest, on_text: OnText | None = None) -> ChatReply:
    """A deployed model's reply. Raises `Busy` during a measurement, or if the model's engine is not running."""
    model = deployed_model(platform, model_id)
    with sharing(platform, model.facts.served):
        return Responder(platform, model).reply(request, on_text=on_text)


def deployed_models(platform: Platform) -> list[Model]:
    with platform.ledger.read() as db:
        return models.with_status(db, "deployed")


def deployed_model(platform: Platform, model_id: str) -> Model:
    if (model := get_model(platform, model_id)).status != "deployed":
        way_out = "`paddock status` shows how far it is." if model.status == "pending" else "See `paddock redeploy`."
        raise Refused(f"{model_id} is {model.status}, and only a deployed model answers. {way_out}")
    return model


class Responder:
    """Produces one model's replies, from any thread. The caller must share the device, or have it alone."""

    def __init__(self, platform: Platform, model: Model) -> None:
        self._spec = model.spec
        if model.spec.url:
            return
        facts, room, arena = model.facts, limits(platform), get_arena(platform, model.arena)
        assert facts.weights and facts.writer
        is_reward = facts.weights.kind == "classify"
        self._spec = arena.settings.house_model if is_reward else model.spec
        self._writer, self._engine = facts.writer, running_engine(platform, facts.writer)
        self._arenas_own = {owner_of(own) for own in arena.pinned.values()} - {owner_of(facts.weights)}
        params = self._spec.generation_params
        self._limit = min(params.max_input_tokens, room.context_of(facts.writer) - params.max_output_tokens)
        self._picker = None
        if facts.picker:
            engine, limit = running_engine(platform, facts.picker), room.context_of(facts.picker)
            own = (min(limit, model.spec.generation_params.max_input_tokens), model.spec.formatter)
            self._picker = Scorer(engine, facts.picker, *own) if is_reward else Scorer(engine, facts.picker, limit)

    def reply(
        self,
        request: ChatRequest,
        timeout_s: float = REQUEST_TIMEOUT_S,
        *,
        cached: bool = True,
        on_text: OnText | None = None,
    ) -> ChatReply:
        if self._spec.url:
            reply = _hosted_reply(self._spec, self._spec.url, request, timeout_s)
            if on_text:
                on_text(reply.model_output)
            return reply
        deadline = time.perf_counter() + timeout_s
        engine, params = replace(self._engine, deadline=deadline), self._spec.generation_params
        model_input, tokens = self._prompt(engine, defused(request, self._writer.special_tokens))
        settings = {
            **params.model_dump(include=_AS_IN_VLLM),
            "n": params.best_of,
            "max_tokens": params.max_output_tokens,
            "stop": params.stopping_words,
            # A stopping word may be a special token, and would not be seen in text that has none.
            "skip_special_tokens": False,
            **({} if cached else {"cache_salt": secrets.token_hex(16)}),
        }
        tidier, live = Tidier(self._writer.special_tokens), params.best_of == 1
        if on_text and live:
            sampled = [control.sample_live(engine, tokens, settings, lambda piece: on_text(tidier.add(piece)))]
        else:
            sampled = control.sample(engine, tokens, settings)
        candidates = [Candidate(text=tidy(text, self._writer.special_tokens), tokens=n) for text, n in sampled]
        if self._picker:
            picker = replace(self._picker, engine=replace(self._picker.engine, deadline=deadline))
            rewards = picker.scores(request, [candidate.text for candidate in candidates])
            candidates = [c.but(reward=r) for c, r in zip(candidates, rewards, strict=True)]
        best = max(candidates, key=lambda candidate: (bool(candidate.text), candidate.reward or 0))
        if on_text:
            on_text(tidier.rest() if live else best.text)
        return ChatReply(
            model_input=model_input,
            model_output=best.text,
            input_tokens=len(tokens),
            output_tokens=best.tokens,
            candidates=tuple(candidates),
            finish_reason="length" if best.tokens == params.max_output_tokens else "stop",
        )

    def timed(self, conversation: tuple[int, ChatRequest], timeout_s: float = REQUEST_TIMEOUT_S) -> TimedReply:
        """The whole reply, with no help from the prefix cache. The submission's own failure is in its `error`."""
        (line, request), started = conversation, time.perf_counter()
        try:
            reply = self.reply(request, timeout_s, cached=False)
        except _HostFailed as error:
            return TimedReply(seconds=time.perf_counter() - started, prompt_line=line, error=str(error))
        except (RequestFailed, Refused) as error:
            seconds = time.perf_counter() - started
            # The event loop's timers are coarser than this clock.
            late = seconds > timeout_s - 0.01
            owner = error.owner if isinstance(error, RequestFailed) else None
            # Time that runs out while the arena's model picks was spent on the submission's `best_of` replies.
            if owner in self._arenas_own and (not late or owner == self._engine.lease.owner):
                raise PlatformFault(f"One of the arena's own models failed. {error}") from None
            cause = f"The reply took over {timeout_s:g} s." if late else str(error)
            return TimedReply(seconds=seconds, prompt_line=line, error=cause)
        return TimedReply(
            seconds=time.perf_counter() - started,
            prompt_line=line,
            prompt_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            text=reply.model_output,
        )

    def _prompt(self, engine: Engine, request: ChatRequest) -> tuple[str, Tokens]:
        formatter = self._spec.formatter
        if formatter.uses_chat_template and self._writer.has_chat_template:
            tokens = _chat_tokens(engine, request, formatter.truncate_by_message, self._limit)
            return control.detokenize(engine, tokens), tokens
        return formatted(engine, request, formatter, self._limit)


def formatted(engine: Engine, request: ChatRequest, formatter: Formatter, limit: int) -> tuple[str, Tokens]:
    """The conversation as text and as the engine's tokens, cut to `limit`."""

    @cache
    def tokens(text: str) -> Tokens:
        return framed_once(control.tokenize_text(engine, text, special=False), control.tokenize_text(engine, text))

    text = format_prompt(request, formatter, limit, lambda text: len(tokens(text)))
    return text, tokens(text)


def _chat_tokens(
    engine: Engine, request: ChatRequest, by_message: bool, limit: int, *, answered: bool = False
) -> Tokens:
    def tokens(messages: control.Messages) -> Tokens:
        return templated(engine, messages, answered=answered)

    return tokens(chat_messages(request, by_message, limit, lambda messages: len(tokens(messages))))


def templated(engine: Engine, messages: control.Messages, *, answered: bool = False) -> Tokens:
    """The tokens of the first form of the messages that the model's chat template, which runs in its sandbox, takes."""
    failures = []
    for form in message_forms(messages, answered=answered):
        try:
            return control.tokenize_chat(engine, form, answered=answered)
        except RequestFailed as failure:
            failures.append(failure)
    raise failures[0]


def _hosted_reply(spec: ModelSubmission, url: str, request: ChatRequest, timeout_s: float) -> ChatReply:
    """The server gets the whole conversation, since only it can count its tokens."""
    params, messages = spec.generation_params, chat_messages(request, True, 0, lambda _: 0)
    # Settings that change nothing are left out, as a server may refuse even their names.
    neutral = GenerationParams(top_k=min(params.top_k, 0))
    body = {name: getattr(params, name) for name in _AS_IN_VLLM if getattr(params, name) != getattr(neutral, name)}
    body |= {"model": spec.model_repo, "messages": messages, "max_tokens": params.max_output_tokens}
    body |= {"temperature": params.temperature, **({"stop": params.stopping_words} if params.stopping_words else {})}
    try:
        done = chat_api.complete(url, spec.key_env, body, timeout_s)
    except (Refused, PlatformFault) as error:
        raise _HostFailed(str(error)) from None
    if not (text := tidy(done.text, ())):
        # As from a model that spends its whole limit on reasoning. It would lose battles that it never fought.
        raise _HostFailed(f"{spec.model_repo} answered with no text. It may need a higher max_output_tokens.")
    return ChatReply(
        model_input=json.dumps(messages, ensure_ascii=False, indent=1),
        model_output=text,
        input_tokens=done.input_tokens,
        output_tokens=done.output_tokens,
        candidates=(Candidate(text=text, tokens=done.output_tokens),),
        finish_reason="length" if done.is_cut else "stop",
    )
