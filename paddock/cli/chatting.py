"""Talking to deployed models from the command line, with or without `paddock up`."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.records import Model
from paddock.domain.errors import Busy, Refused
from paddock.domain.scheduling.plan import Work
from paddock.domain.settings_file import validate
from paddock.services.arena.engines import not_running, start_engines
from paddock.services.platform import Platform
from paddock.services.scheduling import work

log = logging.getLogger("paddock")

Answer = TypeVar("Answer")


def request_for(setting: Mapping[str, str], said: Sequence[str]) -> ChatRequest:
    """A chat request. The messages in `said` alternate, and the first and the last are the user's."""
    if not said[-1].strip():
        raise Refused("The message is empty.")
    empty = validate(ChatRequest, setting, "The chat")
    history = [{"sender": empty.bot_name if at % 2 else empty.user_name, "message": m} for at, m in enumerate(said)]
    return validate(ChatRequest, {**setting, "chat_history": history}, "The chat")


def when_free(platform: Platform, wanted: Sequence[Model], ask: Callable[[], Answer]) -> Answer:
    """Starts the models' engines if nothing has, and waits out a measurement."""
    checkpoints, told = [checkpoint for model in wanted for checkpoint in model.facts.served], False
    while True:
        if not_running(platform, checkpoints):
            log.info("An engine is not running. `paddock up` would keep it running between commands")
            with work.holding(platform, Work("chat")):
                start_engines(platform, checkpoints)
        try:
            return ask()
        except Busy as busy:
            if not told:
                log.info("%s", busy)
            told = True
            time.sleep(1)
