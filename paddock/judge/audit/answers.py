"""An answer of the completion or the chat route, streamed or not, from its bytes. The server is not trusted."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat

from paddock.domain.answer import MALFORMED
from paddock.domain.message import assembled
from paddock.domain.stream import DONE, Read, events
from paddock.judge.audit.evidence import Answer, Choice, Request

# No tokenizer has a longer token.
MOST_CHARACTERS = 256
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Logprob(BaseModel):
    token: str = ""
    logprob: FiniteFloat
    top_logprobs: list["_Logprob"] = []


class _Logprobs(BaseModel):
    content: list[_Logprob] | None = None
    top_logprobs: list[dict[str, FiniteFloat] | None] = []

    @property
    def places(self) -> list[dict[str, float]]:
        of_a_chat = ({each.token: each.logprob for each in (*at.top_logprobs, at)} for at in self.content or ())
        return [*of_a_chat, *filter(None, self.top_logprobs)]


class _Choice(BaseModel):
    index: _Count
    text: str = ""
    message: dict[str, Any] | None = None
    delta: dict[str, Any] | None = None
    token_ids: list[_Count] | None = None
    finish_reason: str | None = Field(default=None, max_length=40)
    logprobs: _Logprobs | None = None
    prompt_logprobs: list[dict[str, _Logprob] | None] | None = None


class _Cached(BaseModel):
    cached_tokens: _Count | None = None


class _Usage(BaseModel):
    prompt_tokens: _Count
    completion_tokens: _Count
    prompt_tokens_details: _Cached | None = None


class _Ids(BaseModel):
    output_ids: list[list[_Count]] = []


class _Body(BaseModel):
    """SGLang gives a chat's token ids in `sglext`."""

    choices: list[_Choice]
    sglext: _Ids | None = None
    usage: _Usage | None = None


def parse_answer(request: Request, reads: Sequence[Read], error: str | None, vocab_size: int) -> Answer:
    """What it returns without an error is safe to put to the referee."""
    if error:
        return Answer(error=error)
    asked, parts, usage = request.body, defaultdict[int, list[_Choice]](list), None
    data = whole = b"".join(data for _, data in reads)
    try:
        for data in (data for _, data in events(reads) if data != DONE) if asked.get("stream") else [whole]:
            usage = (body := _Body.model_validate_json(data)).usage or usage
            apart = enumerate(body.sglext.output_ids if body.sglext else ())
            for part in (*body.choices, *(_Choice(index=at, token_ids=ids) for at, ids in apart)):
                parts[part.index].append(part)
        choices = [_choice(request, own) for own in parts.values()]
    except MALFORMED:
        problem = "the server reported" if data.startswith(b'{"error"') else "the answer is malformed"
        return Answer(error=f"{problem}: {data[:200].decode(errors='replace')}")
    most = asked["max_tokens"]
    if any(len(c.token_ids) > most or len(str(c.message or c.text)) > MOST_CHARACTERS * most for c in choices):
        return Answer(error=f"a reply is longer than the {most} tokens asked for")
    if len(choices) != (wanted := asked.get("n", 1)):
        return Answer(error=f"the answer holds {len(choices)} replies, where {wanted} were asked for")
    if any(token >= vocab_size for choice in choices for token in choice.token_ids):
        return Answer(error=f"a reply has a token outside the vocabulary of {vocab_size}")
    cached = usage and usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    return Answer(
        choices=choices, usage=usage and (usage.prompt_tokens, usage.completion_tokens), cached_tokens=cached or 0
    )


def _choice(request: Request, parts: Sequence[_Choice]) -> Choice:
    message = assembled(part.message or part.delta or {"content": part.text} for part in parts)
    of_the_prompt = (at for part in parts for at in part.prompt_logprobs or () if at)
    return Choice(
        text=message.content,
        message=message if message.calls or message.reasoning else None,
        token_ids=() if request.is_plain else [token for part in parts for token in part.token_ids or ()],
        finish_reason=next((part.finish_reason for part in reversed(parts) if part.finish_reason), None),
        logprobs=[
            *({token: each.logprob for token, each in at.items()} for at in of_the_prompt),
            *(at for part in parts if part.logprobs for at in part.logprobs.places),
        ],
    )
