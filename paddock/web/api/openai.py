"""Deployed models, as OpenAI's clients know them. A model's own sampling settings hold, whatever a request says."""

import json
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from paddock.domain.arena.answers import ChatReply
from paddock.domain.arena.conversation import MAX_TURNS, ChatRequest, from_messages
from paddock.domain.errors import Refused
from paddock.domain.workload import Message
from paddock.services.arena import replies
from paddock.web.api.arena import may_chat, open_for_chat
from paddock.web.portal import KeyHolder, Visit
from paddock.web.refusals import Refusal, as_refusal

router = APIRouter(tags=["openai"])

# With a constraint, pydantic refuses half a surrogate pair.
_Text = Annotated[str, Field(min_length=0)]


class TextPart(BaseModel):
    type: Literal["text", "refusal"]
    text: _Text | None = None
    refusal: _Text | None = None


def _as_parts(content: Any) -> Any:
    """With one form to check, an error names the field, and not each form that it failed to be."""
    return [] if content is None else [{"type": "text", "text": content}] if isinstance(content, str) else content


class Said(BaseModel):
    """One message. Clients send back an empty or a refused reply with its content null, or left out."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[TextPart], BeforeValidator(_as_parts, json_schema_input_type=str | list[TextPart] | None)
    ] = []
    refusal: _Text | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text or part.refusal or "" for part in self.content) or self.refusal or ""

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("It has no content")
        return self


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Completion(BaseModel):
    model: _Text = Field(description="A deployed submission's id.")
    messages: list[Said] = Field(min_length=1, max_length=MAX_TURNS)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(default=None, max_length=0, description="Tools are not supported.")


@router.get("/models")
def models(visit: KeyHolder) -> dict[str, Any]:
    """The models that are deployed."""
    listed = [
        {"id": model.id, "object": "model", "created": int(model.committed_at.timestamp()), "owned_by": model.submitter}
        for model in replies.deployed_models(visit.platform)
        if may_chat(visit, model)
    ]
    return {"object": "list", "data": listed}


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
def chat_completions(visit: KeyHolder, asked: Completion) -> Response:
    """A model's next reply. Under best-of, a stream starts once the reply is chosen."""
    try:
        open_for_chat(visit, asked.model)
    except Refused as refusal:
        raise Refusal(404, "model", str(refusal)) from None
    conversation = from_messages([Message(role=said.role, content=said.text) for said in asked.messages])
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": asked.model}
    if asked.stream:
        pieces = _written(visit, asked.model, conversation)
        # Until the first piece, a failure can still be told by the status.
        events = _events(visit, chain([next(pieces)], pieces), head, asked.stream_options or StreamOptions())
        return StreamingResponse((f"data: {event}\n\n" for event in events), media_type="text/event-stream")
    with visit.portal.chatting():
        reply = replies.chat(visit.platform, asked.model, conversation)
    said = {"role": "assistant", "content": reply.model_output}
    choices = [{"index": 0, "message": said, "finish_reason": reply.finish_reason}]
    return JSONResponse({**head, "object": "chat.completion", "choices": choices, "usage": _usage(reply)})


def _written(visit: Visit, model_id: str, conversation: ChatRequest) -> Iterator[str | ChatReply]:
    """Pieces of text, and then the whole reply. A thread writes them, so a slow reader never holds the device."""
    written: queue.SimpleQueue[str | ChatReply | Exception] = queue.SimpleQueue()

    def write() -> None:
        try:
            with visit.portal.chatting():
                written.put(replies.chat(visit.platform, model_id, conversation, written.put))
        except Exception as error:
            written.put(error)

    threading.Thread(target=write, daemon=True).start()
    while isinstance(piece := written.get(), str):
        if piece:
            yield piece
    if isinstance(piece, Exception):
        raise piece
    yield piece


def _events(
    visit: Visit, pieces: Iterator[str | ChatReply], head: dict[str, Any], options: StreamOptions
) -> Iterator[str]:
    head = {**head, "object": "chat.completion.chunk"}

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> str:
        return json.dumps({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk({"role": "assistant", "content": ""})
    try:
        for piece in pieces:
            yield chunk({"content": piece}) if isinstance(piece, str) else chunk({}, piece.finish_reason)
            if isinstance(piece, ChatReply) and options.include_usage:
                yield json.dumps({**head, "choices": [], "usage": _usage(piece)})
    except Exception as error:
        yield json.dumps({"error": {"message": as_refusal(visit.request, error).message, "field": None}})
    yield "[DONE]"


def _usage(reply: ChatReply) -> dict[str, int]:
    counts = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    return {**counts, "total_tokens": sum(counts.values())}
