"""A file's rows as text: one for each vote, with its replies counted and left behind."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from paddock.adapters.spool import Spool
from paddock.adapters.table_files.batch import WHOLE_ROW, Batch
from paddock.adapters.table_files.cells import text_in, unpacked
from paddock.adapters.vote_files.columns import OPPONENTS, VoteColumns
from paddock.domain.arena.style import CODE_BLOCK, MARKDOWN
from paddock.domain.errors import Refused
from paddock.domain.text import quoted

_OF_AN_ANSWER = ("model_b", "outcome", "voted_at", "voter", "vote_id", "source", "status", "prompt_id")
# Label Studio's `was_cancelled`, and Argilla's statuses.
_NOT_GIVEN = ("true", "discarded", "draft")
_NOT_AN_OBJECT = "this is not an object. Give each row as an object, with a key for each column."
_PLACE = pl.Schema({"number": pl.Int64, "flaw": pl.String})


class Rows:
    """`frames` has each vote's `number` in the file, its `flaw`, and a text for each slot that is filled.

    `left_out` counts the rows that hold no vote, such as unanswered tasks.
    """

    def __init__(self, batches: Iterable[Batch], columns: VoteColumns) -> None:
        self.columns, self.frames, self.unit, self.left_out = columns, Spool[pl.DataFrame](), "", 0
        # Batches are joined, since each frame has a cost of its own.
        frames = map(self._votes_in, self._with_columns_chosen(batches))
        while some := list(islice(frames, 12)):
            self.frames.append(pl.concat(some, how="diagonal", rechunk=True).fill_null(""))

    def cells(self, *slots: str, unless: str | None = None) -> Iterator[tuple[Any, ...]]:
        """The distinct values of these slots in each frame, after the number of the first row that has them.

        `unless` is a pattern for those of the first slot that are not wanted.
        """
        for frame in (frame for frame in self.frames if {*slots} <= {*frame.columns}):
            wanted = frame.filter(~frame[slots[0]].str.contains(unless)) if unless else frame
            yield from wanted.select("number", *slots).unique(slots, keep="first", maintain_order=True).iter_rows()

    def _with_columns_chosen(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """In JSON a key may first appear late, so batches wait until the needed ones have."""
        names, waiting, refusal = dict[str, None](), Spool[Batch](), None
        for batch in batches:
            self.unit = batch.unit
            inner = (name for name in self.columns.named.values() if "." in name and any(batch.column(name)))
            if new := [name for name in (*batch.names, *inner) if name not in names and WHOLE_ROW not in name]:
                names |= dict.fromkeys(new[: 100_000 - len(names)])
                try:
                    self.columns.choose(list(names))
                except Refused as error:
                    refusal = error
            if refusal and batch.header:
                break
            if not self.columns.chosen:
                waiting.append(batch)
                continue
            yield from waiting
            yield batch
            waiting = Spool() if waiting else waiting
        if refusal and not self.columns.chosen:
            raise refusal
        yield from waiting

    def _votes_in(self, batch: Batch) -> pl.DataFrame:
        chosen, named = self.columns.chosen, self.columns.named
        cells = {slot: batch.column(name, any_spelling=slot not in named) for slot, name in chosen.items()}
        flaws = [_NOT_AN_OBJECT if WHOLE_ROW in row else None for row in batch.rows]
        texts = {slot: _texts(column) for slot, column in cells.items() if not slot.startswith("reply")}
        for side in "ab":
            if fields := [field for field in self.columns.from_replies() if field.endswith(side)]:
                texts |= _counted(fields, [_replies(cell) for cell in cells[f"reply_{side}"]])
        frame = pl.DataFrame([batch.numbers, flaws], _PLACE, orient="col").with_columns(**texts)
        if self.columns.may_be_unanswered() or ("outcome" in texts and texts["outcome"].str.starts_with("[").any()):
            frame = pl.DataFrame([v for row in frame.iter_rows(named=True) for v in self._answers(row)], frame.schema)
        flawed = pl.DataFrame(list(batch.flaws.items()), _PLACE, orient="row")
        return pl.concat([frame, flawed], how="diagonal").sort("number", maintain_order=True)

    def _answers(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        """A vote for each item in a row's list of answers, or of opponents. Its other lists run beside that one."""
        lists = {slot: items for slot in _OF_AN_ANSWER if isinstance(items := unpacked(row.get(slot)), list)}
        listed = "model_b" if self.columns.chosen["model_b"] == OPPONENTS else "outcome"
        if row["flaw"] or (listed not in lists and (row[listed] or not self.columns.may_be_unanswered())):
            return [row]
        count = len(lists.get(listed, ()))
        if uneven := [slot for slot, items in lists.items() if count and len(items) != count]:
            one, other = (quoted(self.columns.chosen[slot]) for slot in (listed, uneven[0]))
            return [row | {"flaw": f"{one} lists {count} answers, and {other} does not. Give each answer its own."}]
        votes = [row | {slot: _only(items[at]) for slot, items in lists.items()} for at in range(count)]
        votes = [vote for vote in votes if vote.get("outcome") and vote.get("status") not in _NOT_GIVEN]
        self.left_out += not votes
        return votes


def _texts(cells: list[Any]) -> pl.Series:
    texts = cells if set(map(type, cells)) == {str} else [text_in(cell) for cell in cells]
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:
        # JSON can spell half of a surrogate pair, as where a reply was cut off within an emoji.
        return pl.Series([text.encode(errors="replace").decode() for text in texts], dtype=pl.String)


def _only(item: Any) -> str:
    """An answer's text. A path through a list within the answer leaves it among empty items."""
    if isinstance(item, list):
        found = [text for text in map(_only, item) if text]
        return text_in(found) if len(found) > 1 else "".join(found)
    return text_in(item)


def _replies(cell: Any) -> list[str]:
    """What a model wrote: the cell, or its replies where that is a list of them or a whole chat."""
    if not isinstance(turns := unpacked(cell), list):
        return [text_in(cell)]
    replies = []
    for turn in turns:
        if isinstance(turn, dict) and "role" in turn:
            turn = turn.get("content") if str(turn["role"]).lower() in ("assistant", "model", "bot") else None
            if isinstance(turn, list):
                turn = "".join(text_in(part.get("text")) for part in turn if isinstance(part, dict))
        elif not isinstance(turn, str | None):
            return [text_in(cell)]
        replies.append(text_in(turn))
    return list(filter(None, replies))


def _counted(fields: list[str], replies: list[list[str]]) -> dict[str, pl.Series]:
    joined, in_lines = (_texts([between.join(each) for each in replies]) for between in ("", "\n"))
    length = joined.str.replace_all("\r\n", "\n", literal=True).str.strip_chars(" ").str.len_chars()
    prose = in_lines.str.replace_all(CODE_BLOCK, "")
    counts = {field: prose.str.count_matches(MARKDOWN[field[:-2]]) for field in fields if field[:-2] in MARKDOWN}
    return {field: counts.get(field, length).cast(pl.String).set(length == 0, "") for field in fields}
