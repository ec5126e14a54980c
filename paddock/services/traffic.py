"""Reads a workload as traffic, and finds the tokenizer that counts and fills it. It needs no home."""

import gc
import logging
import math
import re
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paddock.adapters.home import Home
from paddock.adapters.hub import Hub, Weights
from paddock.adapters.model_folders import weights_in
from paddock.adapters.request_tables import RequestTableBuilder
from paddock.adapters.workload_files import workload_batches
from paddock.domain.bench.summary import Summary, summarize
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.traffic.formats import GivenWorkload, as_workload
from paddock.domain.traffic.reading import sentences
from paddock.domain.traffic.table import FileTraffic
from paddock.domain.workload import Pool, prompts_in

_PROGRESS_EVERY_S = 10
MOST_PROMPTS = 1_000_000


def read_traffic(
    file: GivenWorkload,
    most: int | None = None,
    scale: float = 1,
    all_turns: bool = False,
    encoding: str | None = None,
    *,
    is_paced: bool = True,
) -> FileTraffic:
    """The file's requests in the order of their times, all checked before any is sent. It stops once it has `most`.

    Unless it `is_paced` by its times, they only give the order, and need no unit.
    """
    builder = RequestTableBuilder(file := as_workload(file), scale, all_turns, is_paced=is_paced)
    told = time.monotonic()
    # Rows make many objects and no cycles, and collecting would take a fifth of the time.
    with no_collections():
        for batch in workload_batches(file, encoding, most):
            builder.add(batch)
            if most and len(builder) >= most:
                break
            if time.monotonic() > told + _PROGRESS_EVERY_S:
                told = time.monotonic()
                logging.getLogger("paddock").info("%s requests are read", f"{len(builder):,}")
    notes, clock = sentences(builder.notes, file), builder.clock
    if not (requests := builder.table(most)):
        raise Refused(" ".join([f"{file} holds no prompts.", *notes]))
    times = requests.rows["time_s"]
    times_s = array("d", b"" if math.isnan(times[0]) else (times - times[0]).tobytes())
    time_note = f"{file}: {clock.note}" if is_paced and clock and clock.note else ""
    return FileTraffic(requests, times_s, requests.follows(), notes, time_note)


def read_prompts(file: Path) -> Pool:
    """A workload as an arena's prompts."""
    if len((traffic := read_traffic(file, MOST_PROMPTS + 1, is_paced=False)).requests) > MOST_PROMPTS:
        raise Refused(f"{file} holds over {MOST_PROMPTS:,} prompts. Keep a sample of them.")
    pool, notes = prompts_in(traffic, file)
    for note in notes:
        logging.getLogger("paddock").warning("Warning: %s", note)
    return pool


def describe(traffic: FileTraffic, model: str | None, max_model_len: int | None) -> Summary:
    if model is None:
        notes = ["Text is counted as a token for every 4 characters. Give --model to count it exactly."]
        summary = summarize(traffic, rough_tokens, max_model_len)
        return summary.but(
            notes=[*summary.notes, *notes * any("messages" in each for each in traffic.requests.prompts)]
        )
    tokenizer = (weights := find_model(model, "--model")).tokenizer()
    longest = max_model_len or weights.setting("max_position_embeddings")
    return summarize(traffic, lambda text: tokenizer.encode(text).ids, longest)


def rough_tokens(text: str) -> list[str]:
    return re.findall(".{1,4}", text, re.DOTALL)


def find_model(model: str, option: str, revision: str = "main") -> Weights:
    """A model's tokenizer and settings, from its folder or its name on the hub."""
    if Path(model).is_dir() and revision == "main":
        return Weights(weights_in(Path(model)))
    try:
        hub = Hub(Home.from_environment().cache)
        return hub.weights(model, hub.pin(model, revision), tensors=False)
    except PaddockError as error:
        raise Refused(f"{error} For a tokenizer, give {option} a name on the hub, or a folder.") from None


@contextmanager
def no_collections() -> Iterator[None]:
    """Turns the garbage collector off meanwhile."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
