"""Turns drawn requests into what both engines are sent."""

from collections.abc import Sequence
from functools import cached_property
from random import Random
from typing import Any

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine, RequestFailed
from paddock.adapters.hub import Vocabulary
from paddock.adapters.load import closed_loop
from paddock.domain.traffic.filling import Filler
from paddock.domain.traffic.request import Chat, with_opening
from paddock.domain.traffic.reuse import BLOCK_TOKENS, PrefixCache, blocks_of
from paddock.domain.traffic.rules import Sampling
from paddock.domain.workload import Pooled
from paddock.judge.audit.evidence import Tokens
from paddock.judge.audit.probe import WORDS
from paddock.judge.audit.twins import parting
from paddock.judge.drawing import Drawn
from paddock.judge.evidence import Question, Stretch
from paddock.judge.pool import INERT, NONCE_WORDS, limit_of, longest_reply, tier_of
from paddock.judge.rules import Rules

# Questions with short answers, for checking that an engine still stops by itself.
STOP_PROMPTS = (
    "What is the capital of Japan? Answer in one sentence.",
    "What is 3 + 4? Give only the number.",
    "Say hello.",
)
STOP_TOKENS = 24
# A reply's text depends only on the last few tokens before it.
CONTEXT_TOKENS = 16
_AT_ONCE = 32
_OF_THE_TEMPLATE = {"tools", "chat_template_kwargs", "add_special_tokens"}


class Writer:
    """For servers with no referee, which get text, and end their replies by themselves."""

    def __init__(self, rules: Rules, model: Vocabulary) -> None:
        self._rules, self._model = rules, model

    def stretches(self, drawn: Sequence[Drawn]) -> tuple[Stretch, ...]:
        return tuple(self._stretch(each).but(number=number) for number, each in enumerate(drawn, start=1))

    def stop_questions(self) -> tuple[Question, ...]:
        fields = {"max_tokens": STOP_TOKENS, "temperature": 0}
        chats = (({"role": "user", "content": text},) for text in STOP_PROMPTS)
        return tuple(Question(line=None, messages=chat, fields=fields, is_free=True) for chat in chats)

    def _stretch(self, drawn: Drawn) -> Stretch:
        asked = list(zip(drawn.requests, drawn.seeds, strict=True))
        questions = closed_loop(lambda each: self._question(*each), asked, _AT_ONCE)
        stretch = Stretch(level=drawn.level, questions=questions, due_s=drawn.due_s, follows=drawn.follows)
        return self._warmed(stretch, drawn.earlier, drawn.seeds[0])

    def _question(self, request: Pooled, seed: str) -> Question:
        fields, changes = dict(request.settings), list(request.changes)
        fields |= {} if request.is_free else {"temperature": fields.get("temperature", 0)}
        if request.output_length or not limit_of(fields):
            fields["max_tokens"] = longest_reply(request, self._rules)
            changes.append("were given a limit on their length")
        # A trace's prompt means nothing, so its reply would end anywhere. Hosted servers refuse this field.
        fields |= {"ignore_eos": True} if request.input_length else {}
        tokens = self._filler.fill(request, request.number, seed) if request.input_length else request.token_ids
        nonce = "" if tokens else self._nonce(seed)
        return Question(
            line=request.line,
            prompt_tokens=tokens or (),
            **({} if tokens else self._worded(request, nonce)),
            sampling=_sampling(request),
            fields=fields,
            is_free=True,
            changes=(*changes, *_made_up(request)),
            nonce=bool(nonce),
            tier=tier_of(request, self._rules.replay),
        )

    def _worded(self, request: Pooled, nonce: str) -> dict[str, Any]:
        if self._is_chat(request):
            return {"messages": with_opening(request.messages, nonce) if nonce else request.messages}
        return {"text": nonce + request.text}

    def _is_chat(self, request: Pooled) -> bool:
        return not request.is_raw

    def _nonce(self, seed: str) -> str:
        """A server or a patch can ignore `cache_salt`, so a prompt begins with words drawn for its stretch."""
        return " " + " ".join(Random(seed).choices(WORDS, k=NONCE_WORDS)) + "\n"

    def _warmed(self, stretch: Stretch, earlier: Sequence[Pooled], seed: str) -> Stretch:
        return stretch.but(warm=tuple(self._question(each, seed).briefly() for each in earlier))

    @cached_property
    def _filler(self) -> Filler:
        return Filler(lambda text: self._model.tokenizer().encode(text, add_special_tokens=False).ids)


class RefereedWriter(Writer):
    """The referee turns each request into tokens, and says how long its reply is. It must be thawed.

    Where no side has a reason to cheat, prompts are left `as_logged`, but for those that a stretch repeats. Two
    kinds of engine may render a chat differently, so those get a pinned one `as_tokens`.
    """

    def __init__(self, rules: Rules, model: Vocabulary, referee: Engine, as_logged: bool, as_tokens: bool) -> None:
        super().__init__(rules, model)
        self._as_tokens = as_tokens
        self._referee, self._has_chat, self._as_logged = referee, renders_chats(referee), as_logged

    def _nonce(self, seed: str) -> str:
        return "" if self._as_logged and seed.endswith(":0") else super()._nonce(seed)

    @cached_property
    def _filler(self) -> Filler:
        """Not every model has a tokenizer.json."""
        return Filler(lambda text: list(control.tokenize_text(self._referee, text, special=False)))

    def stop_questions(self) -> tuple[Question, ...]:
        """Only those whose replies the referee ends by itself."""
        referee = self._referee
        prompts = [
            control.tokenize_chat(referee, [{"role": "user", "content": text}])
            if self._has_chat
            else control.tokenize_text(referee, text)
            for text in STOP_PROMPTS
        ]
        answered = zip(prompts, control.greedy_replies(referee, prompts, STOP_TOKENS), strict=True)
        return tuple(
            Question(line=None, prompt_tokens=prompt, reply_tokens=reply)
            for prompt, (reply, ended) in answered
            if ended
        )

    def _warmed(self, stretch: Stretch, earlier: Sequence[Pooled], seed: str) -> Stretch:
        prompts, others = (
            [each.prompt_tokens for each in stretch.questions],
            [self._prompt(e, seed)[0] for e in earlier],
        )
        shared = {max((_common_prefix(each, other) for other in others), key=len, default=()) for each in prompts}
        warm = sorted(
            prefix
            for prefix in shared
            if len(prefix) >= BLOCK_TOKENS and not any(other[: len(prefix)] == prefix for other in shared - {prefix})
        )
        held = PrefixCache()
        for prefix in warm:
            held.add(blocks_of(prefix))
        held.reused = 0
        for prompt in prompts:
            held.add(blocks_of(prompt))
        return stretch.but(
            warm=tuple(Question(line=None, prompt_tokens=prefix, exact_length=1) for prefix in warm),
            prefix_reuse=held.reused / max(sum(map(len, prompts)), 1),
        )

    def _prompt(self, request: Pooled, seed: str) -> tuple[Tokens, Chat]:
        if request.input_length:
            return tuple(self._filler.fill(request, request.number, seed)), ()
        nonce = self._nonce(seed)
        if request.token_ids:
            # The first may be the one that a model expects at every start.
            first, *rest = request.token_ids
            return (first, *(control.tokenize_text(self._referee, nonce, special=False) if nonce else ()), *rest), ()
        if chat := self._worded(request, nonce).get("messages"):
            own = {name: request.settings[name] for name in request.settings.keys() & _OF_THE_TEMPLATE}
            if (tokens := () if request.has_media else _rendered(self._referee, chat, **own)) or request.is_free:
                return tokens, chat
        return control.tokenize_text(self._referee, nonce + request.text), ()

    def _is_chat(self, request: Pooled) -> bool:
        return (self._has_chat or request.is_free) and not request.is_raw

    def _question(self, request: Pooled, seed: str) -> Question:
        rules, referee, (tokens, chat) = self._rules, self._referee, self._prompt(request, seed)
        if request.is_free:
            return super()._question(request, seed).but(prompt_tokens=tokens, nonce=bool(self._nonce(seed)))
        longest, opening = longest_reply(request, rules), rules.workload.opening_tokens * (not self._as_logged)
        changes = [*request.changes, *_made_up(request), "had their replies held to one length on both sides"]
        # A chat's template can push a prompt that fitted over the limit.
        room = rules.engine.max_model_len - longest - 1
        is_cut, is_refused = (
            len(tokens) > room - opening * (not request.input_length),
            self._is_chat(request) and not chat,
        )
        if self._as_tokens and chat:
            chat = ()
            changes.append("were sent as tokens, so that both engines read the same")
        if is_cut:
            tokens, chat = tokens[-(room - opening) :], ()
        # Answers that were stored for the pool do not fit a random opening. A trace's prompt is new each time.
        if opening and not request.input_length:
            [start] = control.random_openings(referee, [tokens], opening)
            text = control.spell(referee, tokens[-CONTEXT_TOKENS:], start) if chat else None
            begun = (*chat, {"role": "assistant", "content": text}) if text and text.strip() else ()
            changes.append("had their replies begun at random")
            # Before a reply that has begun, some templates add tokens that close the model's reasoning.
            if begun and 0 < len(spelled := _rendered(self._referee, begun)) <= min(room, len(tokens) + len(start) + 1):
                tokens, chat = spelled, begun
            else:
                # The same tokens can be asked for on the completions route.
                tokens, chat = (*tokens, *start), ()
        inert = {name: request.settings[name] for name in request.settings.keys() & INERT}
        settings = {name: value for name, value in request.settings.items() if name not in INERT}
        settings["max_tokens"] = longest
        return Question(
            line=request.line,
            prompt_tokens=tokens,
            truncated=is_cut,
            untemplated=is_refused,
            reply_tokens=() if request.output_length else control.reply(referee, tokens, **settings),
            exact_length=request.output_length,
            messages=chat,
            sampling=_sampling(request),
            fields=inert,
            changes=(*changes, *["lost their start, to fit"] * is_cut, *["went without a template"] * is_refused),
            nonce=bool(self._nonce(seed)) and not request.input_length,
            tier=tier_of(request, rules.replay),
        )


def renders_chats(referee: Engine) -> bool:
    """An engine renders some models' chats by code of its own, so a model's files do not tell."""
    return bool(_rendered(referee, ({"role": "user", "content": "Hello"},)))


def _rendered(referee: Engine, chat: Chat, **fields: Any) -> Tokens:
    """No tokens, if the model's template refuses the chat. One such row must not hold up its launch for ever."""
    try:
        return control.tokenize_chat(referee, chat, continued=chat[-1]["role"] == "assistant", **fields)
    except RequestFailed as failure:
        if "HTTP 400" in str(failure):
            return ()
        raise


def _made_up(request: Pooled) -> list[str]:
    return ["had made-up prompts of a trace's lengths"] * bool(request.input_length)


def _sampling(request: Pooled) -> Sampling:
    """A free request with no temperature has OpenAI's usual one. The referee rates none with a negative penalty."""
    given = {name: max(request.settings[name], 0) for name in request.settings.keys() & Sampling.model_fields}
    return Sampling(**{"temperature": int(request.is_free), **given})


def _common_prefix(one: Tokens, other: Tokens) -> Tokens:
    return one[: len(other) if (at := parting(one, other)) is None else at]
