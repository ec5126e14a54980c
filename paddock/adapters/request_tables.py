"""Gathers a workload's rows as a table of requests. Lengths and times are read a column at a time, for speed."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddock.adapters.spool import Spool
from paddock.adapters.table_files.batch import Batch
from paddock.adapters.table_files.cells import is_unknown, number, text_in, unpacked, whole
from paddock.adapters.table_files.times import instant
from paddock.adapters.workload_files import as_json, has_prompts
from paddock.domain.errors import Refused
from paddock.domain.text import listed, quoted
from paddock.domain.traffic.clock import Clock
from paddock.domain.traffic.formats import WorkloadFile, fields_in, format_of
from paddock.domain.traffic.reading import Entry, LeftOut
from paddock.domain.traffic.request import MOST_TOKENS, USUAL_BLOCK
from paddock.domain.traffic.table import ROW, RequestTable

_WHOLE = re.compile("0|-?[1-9][0-9]{0,30}")
_EPOCHS = {True: datetime(1970, 1, 1), False: datetime(1970, 1, 1, tzinfo=UTC)}  # noqa: DTZ001


class _Cells:
    """Some requests' cells by field. `names` has each field's column, and `prompts` what else each request says."""

    def __init__(self, batch: Batch, notes: Counter[str], all_turns: bool) -> None:
        self._batch, shapes = batch, Counter(map(tuple, batch.rows))
        self.format = next(filter(None, map(format_of, shapes)), None)
        self.names = dict(fields_in(first := next(iter(shapes))))
        self.numbers: list[int] = batch.numbers
        self.prompts: list[dict[str, Any]] = []
        is_alike = all(fields_in(shape) == self.names and not has_prompts(shape) for shape in shapes)
        if not is_alike or "input_length" not in fields_in(first):
            self._read_each_row(notes, all_turns)
            return
        self.columns = {field: [*map(itemgetter(name), batch.rows)] for field, name in self.names.items()}
        for shape, count in shapes.items():
            if unused := [key.strip().lower() for key in shape if key and key not in self.names.values()]:
                notes[f"not used: {listed(unused)}"] += count

    def _read_each_row(self, notes: Counter[str], all_turns: bool) -> None:
        batch, self.numbers, rows = self._batch, [], list[dict[str, Any]]()
        for at, row in zip(batch.numbers, batch.rows, strict=True):
            where = batch.where(at)
            try:
                entry = Entry(as_json(row, is_csv=bool(batch.header)), notes)
                prompts = entry.prompts(all_turns)
            except LeftOut as cause:
                notes[f"left out, since {cause}"] += 1
                continue
            except RecursionError:
                raise Refused(f"{where} is nested too deeply.") from None
            except (ValueError, OverflowError) as error:
                raise Refused(f"{where}: {error}.") from None
            self.names = entry.names | self.names
            cells = {"conversation_id": where} if len(prompts) > 1 else {}
            rows += [cells | {field: entry.given[key] for field, key in entry.names.items()}] * len(prompts)
            self.numbers += [at] * len(prompts)
            self.prompts += prompts
        self.columns = {field: [row.get(field) for row in rows] for field in set[str]().union(*rows)}

    def read(self, field: str, parse: Callable[[Any], Any], wanted: str) -> list[Any]:
        """Each value, or None for a blank. `parse` gives None for a cell that is not as `wanted`."""
        values = [None if cell is None else parse(cell) for cell in self.columns[field]]
        pairs = zip(values, self.columns[field], strict=True)
        wrong = [value is None and not is_unknown(text_in(cell)) for value, cell in pairs]
        self.refuse(field, np.array(wrong), wanted)
        return values

    def refuse(self, field: str, wrong: NDArray[np.bool_], advice: str) -> None:
        if wrong.any():
            cell = self.columns.get(field, [None] * len(wrong))[at := int(wrong.argmax())]
            said = f"{self.names.get(field, field)} is {quoted(text_in(cell))}"
            raise Refused(f"{self._batch.where(self.numbers[at])}: {said}. {advice}.")

    def lengths(self, field: str) -> NDArray[np.int64]:
        """-1 stands for a blank."""
        wanted = f"Give a whole number of tokens, up to {MOST_TOKENS:,}"
        if field not in self.columns:
            return np.full(len(self.numbers), -1)
        with suppress(ValueError, OverflowError):
            if set(map(type, cells := self.columns[field])) <= {int, str}:
                lengths = np.fromiter(map(int, cells), np.int64, len(cells))
                self.refuse(field, (lengths < 0) | (lengths > MOST_TOKENS), wanted)
                return lengths
        values = self.read(
            field, lambda cell: n if (n := whole(cell)) is not None and n <= MOST_TOKENS else None, wanted
        )
        return np.array([-1 if value is None else value for value in values])

    def times(self, are_dates: bool) -> NDArray[np.float64]:
        """NaN stands for a blank. Dates are in seconds since 1970."""
        cells = self.columns["timestamp"]
        with suppress(ValueError, TypeError, OverflowError):
            if are_dates:
                moments = map(datetime.fromisoformat, cells)
                return np.array([(each - _EPOCHS[each.tzinfo is None]).total_seconds() for each in moments])
            if np.isfinite(times := np.fromiter(map(float, cells), float, len(cells))).all():
                return times
        wanted = "Give every row a number, or every row a time such as 2024-05-17 09:30:00.25"
        return np.array(self.read("timestamp", _date if are_dates else _number, wanted), float)


class RequestTableBuilder:
    """Takes a file's batches in order. Unless it `is_paced`, times only give the order, and need no unit."""

    def __init__(self, file: WorkloadFile, scale: float, all_turns: bool, *, is_paced: bool) -> None:
        self._file, self._scale, self._all_turns, self._is_paced = file, scale, all_turns, is_paced
        self._rows, self._hash_ids, self._prompts = bytearray(), array("q"), Spool[Mapping[str, Any]]()
        self._conversations, self._of_chat = dict[str | int, int](), dict[Any, int]()
        self._is_timed: bool | None = None
        self.clock: Clock | None = None
        self.notes = Counter[str]()

    def __len__(self) -> int:
        return len(self._rows) // ROW.itemsize

    def add(self, batch: Batch) -> None:
        if not (cells := _Cells(batch, self.notes, self._all_turns)).numbers:
            return
        rows = np.zeros(len(cells.numbers), ROW)
        lengths, replies = cells.lengths("input_length"), cells.lengths("output_length")
        has_prompt = np.array([bool(each.keys() & {"messages", "token_ids"}) for each in cells.prompts] or [False])
        is_empty = (lengths < 1) & ~has_prompt
        kept = ~is_empty & (replies != 0)
        self._note("left out, since its prompt is empty", is_empty)
        self._note("left out, since its reply has no tokens, as a failed request's has", ~kept & ~is_empty)
        rows["line"], rows["time_s"] = cells.numbers, self._times(cells, kept)
        rows["conversation"], rows["prompt"] = self._conversation_numbers(cells), -1
        self._add_blocks(cells, rows, lengths, kept)
        for field, stated in (("input_length", lengths), ("output_length", replies)):
            rows[field] = np.where(stated > 0, np.maximum(np.rint(stated * self._scale), 1), 0)
        if self._scale != 1:
            self._note("--scale changes only stated lengths, so the prompt is sent whole", kept & has_prompt)
        if cells.prompts:
            rows["prompt"] = len(self._prompts) + np.arange(len(rows))
            for prompt in cells.prompts:
                self._prompts.append(prompt)
        self._rows += rows[kept].tobytes()

    def table(self, most: int | None) -> RequestTable:
        """The first `most` requests of the file, in the order of their times."""
        rows = np.frombuffer(self._rows, ROW)[:most]
        if (np.diff(rows["time_s"]) < 0).any():
            order = np.argsort(rows["time_s"], kind="stable")
            for name in ROW.names or ():
                rows[name] = rows[name][order]
        return RequestTable(rows, np.frombuffer(self._hash_ids, np.int64), list(self._conversations), self._prompts)

    def _note(self, note: str, rows: NDArray[np.bool_]) -> None:
        self.notes += Counter({note: int(rows.sum())})

    def _times(self, cells: _Cells, kept: NDArray[np.bool_]) -> NDArray[np.float64]:
        stated = (cell for cell in cells.columns.get("timestamp", ()) if not is_unknown(text_in(cell)))
        if not self.clock and (first := next(stated, None)) is not None:
            named = self._file.columns.get("timestamp")
            column, known = named or cells.names["timestamp"], None if named else cells.format
            self.clock = Clock(column, _number(first), self._file.time_unit, known)
        times = np.full(len(kept), math.nan)
        if self.clock and "timestamp" in cells.columns:
            times = cells.times(self.clock.has_dates)
        if self._is_timed is None and kept.any():
            self._is_timed = not np.isnan(times[kept][0])
        advice = f"The first request has {'a' if self._is_timed else 'no'} time. Give each row a time, or none"
        cells.refuse("timestamp", kept & (np.isnan(times) == self._is_timed), advice)
        if not (self.clock and self._is_timed):
            return times
        if self._is_paced:
            advice = "Nothing says in which unit. Give --time-unit s, ms, us or ns, or workload.time_unit in a manifest"
            cells.refuse("timestamp", kept & self.clock.in_doubt(times), advice)
        return np.asarray(times / self.clock.per_second)

    def _add_blocks(self, cells: _Cells, rows: NDArray[np.void], lengths: NDArray[Any], kept: NDArray[Any]) -> None:
        sizes = np.full(len(rows), float((cells.format and cells.format.block_size) or USUAL_BLOCK))
        if "block_size" in cells.columns:
            stated = np.array(cells.read("block_size", _number, "Give a number of tokens"), float)
            cells.refuse("block_size", stated < 1, "Give a number of tokens")
            sizes = np.where(np.isnan(stated), sizes, stated)
        rows["block_size"] = sizes * self._scale
        if "hash_ids" not in cells.columns:
            return
        try:
            ids = array("q", chain.from_iterable(lists := cells.columns["hash_ids"]))
            counts = np.fromiter(map(list.__len__, lists), np.int64)
        except (TypeError, OverflowError):
            lists = [each or [] for each in cells.read("hash_ids", _ids, "Give a list of whole numbers")]
            ids, counts = array("q", chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64)
        too_many = kept & (counts > 0) & (np.rint((counts - 1) * sizes) >= lengths)
        advice = f"It has too many hash_ids for blocks of {sizes[too_many.argmax()]:g}. Give it a block_size"
        cells.refuse("input_length", too_many, advice)
        rows["blocks"], rows["first_block"] = counts, len(self._hash_ids) + np.cumsum(counts) - counts
        self._hash_ids += ids

    def _conversation_numbers(self, cells: _Cells) -> Sequence[int] | int:
        """A row that names its parent is in that row's conversation."""
        numbers, known = list[int](), self._conversations
        if "conversation_id" in cells.columns:
            return [
                -1 if (name := _name(cell)) is None else known.setdefault(name, len(known))
                for cell in cells.columns["conversation_id"]
            ]
        if not cells.columns.keys() >= {"chat_id", "parent_chat_id"}:
            return -1
        for own, parent in zip(map(_name, cells.columns["chat_id"]), cells.columns["parent_chat_id"], strict=True):
            if (found := self._of_chat.get(_name(parent))) is None:
                found = -1 if own is None else known.setdefault(own, len(known))
            numbers.append(self._of_chat.setdefault(own, found))
        return numbers


def _name(cell: Any) -> str | int | None:
    if type(cell) is int or (type(cell) is str and _WHOLE.fullmatch(cell)):
        return int(cell)
    return None if is_unknown(text := text_in(cell)) else text


def _number(cell: Any) -> float | None:
    return found if (value := number(cell)) is not None and math.isfinite(found := float(value)) else None


def _date(cell: Any) -> float | None:
    """None for a number, and for a date whose day and month could be each other."""
    readings = {instant(cell, "dmy"), instant(cell, "mdy")} - {None} if _number(cell) is None else set()
    return (readings.pop() or 0) / 1e6 if len(readings) == 1 else None


def _ids(cell: Any) -> list[int] | None:
    """An id of more than 64 bits is folded into them."""
    if not isinstance(ids := unpacked(cell), list) or not all(type(each) is int for each in ids):
        return None
    return [(each + 2**63) % 2**64 - 2**63 for each in ids]
