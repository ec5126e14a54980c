"""A model's reply: format the conversation, cut it, sample, and pick."""

import secrets
import time

from domain.arena.conversation import ChatRequest
from domain.arena.prompt import chat_messages, defused, format_prompt
from domain.arena.records import Model, TimedReply
from domain.errors import Refused
from domain.frozen import Frozen
from resources.engines import control
from services.arena.arenas import get_arena
from services.arena.engines import REQUEST_TIMEOUT_S, limits, running_engine
from services.arena.progress import get_model
from services.arena.scoring import Scorer
from services.platform import Platform


class Candidate(Frozen):
    text: str
    tokens: int
    reward: float | None = None


class ChatReply(Frozen):
    model_input: str
    model_output: str
    input_tokens: int
    output_tokens: int
    candidates: tuple[Candidate, ...]


def chat(platform: Platform, model_id: str, request: ChatRequest) -> ChatReply:
    """Raises `Busy` while a measurement has the device, or the model's engine is not running."""
    model = deployed_model(platform, model_id)
    with platform.device.shared():
        return Responder(platform, model).reply(request)


def deployed_model(platform: Platform, model_id: str) -> Model:
    if (model := get_model(platform, model_id)).status != "deployed":
        way_out = "`paddock status` shows how far it is." if model.status == "pending" else "See `paddock redeploy`."
        raise Refused(f"{model_id} is {model.status}, and only a deployed model answers. {way_out}")
    return model


class Responder:
    """For a caller that shares the device or has it alone. Several threads may use one."""

    def __init__(self, platform: Platform, model: Model) -> None:
        facts, room = model.facts, limits(platform)
        assert facts.weights and facts.writer
        is_reward = facts.weights.kind == "classify"
        self._spec = get_arena(platform, model.arena).settings.house_model if is_reward else model.spec
        self._writer, self._engine = facts.writer, running_engine(platform, facts.writer)
        params = self._spec.generation_params
        self._limit = min(params.max_input_tokens, room.context_of(facts.writer) - params.max_output_tokens)
        self._picker = None
        if facts.picker:
            engine, limit = running_engine(platform, facts.picker), room.context_of(facts.picker)
            own = (min(limit, model.spec.generation_params.max_input_tokens), model.spec.formatter)
            self._picker = Scorer(engine, facts.picker, *own) if is_reward else Scorer(engine, facts.picker, limit)

    def reply(self, request: ChatRequest, timeout_s: float = REQUEST_TIMEOUT_S, *, cached: bool = True) -> ChatReply:
        model_input, tokens = self._prompt(defused(request, self._writer.special_tokens))
        params = self._spec.generation_params
        settings = {
            **params.model_dump(
                include={"temperature", "top_p", "min_p", "top_k", "presence_penalty", "frequency_penalty"}
            ),
            "n": params.best_of,
            "max_tokens": params.max_output_tokens,
            "stop": params.stopping_words,
            # A stopping word may be a special token, and would not be seen in text that has none.
            "skip_special_tokens": False,
            **({} if cached else {"cache_salt": secrets.token_hex(16)}),
        }
        sampled = [
            (self._tidy(text), count) for text, count in control.sample(self._engine, tokens, settings, timeout_s)
        ]
        rewards = self._picker.scores(request, [text for text, _ in sampled]) if self._picker else [None] * len(sampled)
        candidates = [Candidate(text=t, tokens=n, reward=r) for (t, n), r in zip(sampled, rewards, strict=True)]
        best = max(candidates, key=lambda candidate: (bool(candidate.text), candidate.reward or 0))
        return ChatReply(
            model_input=model_input,
            model_output=best.text,
            input_tokens=len(tokens),
            output_tokens=best.tokens,
            candidates=tuple(candidates),
        )

    def timed(self, conversation: tuple[int, ChatRequest], timeout_s: float = REQUEST_TIMEOUT_S) -> TimedReply:
        """The whole reply, picking included, with no help from the prefix cache. A failure is in its `error`."""
        (line, request), started = conversation, time.perf_counter()
        try:
            reply = self.reply(request, timeout_s, cached=False)
        except (control.RequestFailed, Refused) as error:
            return TimedReply(seconds=time.perf_counter() - started, prompt_line=line, error=str(error))
        seconds = time.perf_counter() - started
        return TimedReply(
            seconds=seconds,
            prompt_line=line,
            prompt_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            text=reply.model_output,
            error=f"The reply took over {timeout_s:g} s." if seconds > timeout_s else None,
        )

    def _prompt(self, request: ChatRequest) -> tuple[str, control.Tokens]:
        engine, formatter = self._engine, self._spec.formatter
        if formatter.uses_chat_template and self._writer.has_chat_template:
            by_message = formatter.truncate_by_message
            messages = chat_messages(request, by_message, self._limit, lambda m: len(control.tokenize_chat(engine, m)))
            tokens = control.tokenize_chat(engine, messages)
            return control.detokenize(engine, tokens), tokens
        text = format_prompt(request, formatter, self._limit, lambda text: len(control.tokenize_text(engine, text)))
        return text, control.tokenize_text(engine, text)

    def _tidy(self, text: str) -> str:
        for token in self._writer.special_tokens:
            text = text.replace(token, "")
        return text.strip()
