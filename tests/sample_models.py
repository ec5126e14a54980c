"""Arenas and models for tests. They are real, and as small as will do."""

from paddock.domain.arena.conversation import ChatRequest, Turn
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.submission import ModelSubmission
from paddock.services.arena.arenas import create_arena
from paddock.services.arena.progress import set_status
from paddock.services.arena.submissions import submit_model

CHAT_MODEL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def open_arena(platform, **settings):
    return create_arena(platform, ArenaSettings(name="small", **settings), [])


def enter(platform, repo, params=None, **more):
    spec = ModelSubmission(model_repo=repo, generation_params={"max_output_tokens": 8, **(params or {})}, **more)
    return submit_model(platform, spec, "small", "ada", by_operator=True).id


def deployed(platform, repo="someone/model", params=None, **more):
    """A model that is deployed in the ledger alone."""
    model_id = enter(platform, repo, params, **more)
    with platform.ledger.write() as db:
        return set_status(db, model_id, "deployed", "By the test.").id


def says(*messages, **setting):
    turns = [Turn(sender="Bot" if at % 2 else "You", message=text) for at, text in enumerate(messages)]
    return ChatRequest(chat_history=turns, **setting)
