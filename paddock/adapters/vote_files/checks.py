"""Which rows are votes, what their outcomes mean, and what is wrong with the other rows."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from hashlib import md5
from typing import Any

import polars as pl

from paddock.adapters.table_files.cells import is_unknown, number, text_in, tidy, unpacked, whole
from paddock.adapters.table_files.times import DateOrder, are_durations, date_order, instant
from paddock.adapters.vote_files.columns import COUNTS, ONE_HOT, SLOTS, THUMBS, VoteColumns
from paddock.adapters.vote_files.rows import Rows
from paddock.domain.text import fold, quoted

LONGEST_NAME = 200
OUTCOMES = ("model_a", "model_b", "tie")
_SIDE_WORDS = [
    (fold(form.format(a)), fold(form.format(b)))
    for a, b in (("a", "b"), ("left", "right"))
    for form in ("{}", "model_{}", "response_{}", "{} wins", "{} is better", "{}vote")
] + [("model1", "model2"), ("first", "second")]
_TIE_WORDS = ("tie", "tied", "draw", "equal", "tie (bothbad)", "both_bad", "both_good", "tievote", "bothbad_vote")
_MODEL_SOURCES = ("modeljudged", "modeljudge", "model", "llm", "llmjudge", "ai")


def checked(
    rows: Rows, given: Mapping[str, str], order: DateOrder | None
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each frame's votes, and its bad rows with the first thing wrong in `fault`."""
    chosen, named, outcomes = rows.columns.chosen, rows.columns.named, _Outcomes(rows, given)
    dates = quoted(chosen.get("voted_at", ""))[1:-1]
    if fold(dates.rpartition(".")[2]) == "time" and "voted_at" not in named and are_durations(rows.cells("voted_at")):
        del chosen["voted_at"]
    elif dates:
        order = order or date_order(rows.cells("voted_at", unless=r"^\d{3}"), rows.columns.file, rows.unit, dates)
    fields = rows.columns.by_field()
    counts = [field for field in COUNTS if field in fields or field.startswith("length")]
    readers: dict[str, tuple[Callable[[str], Any], Any]] = {
        "voted_at": (partial(instant, order=order or "dmy"), pl.Datetime("us")),
        "voter": (lambda text: tidy(text) or None, pl.String),
        **dict.fromkeys(counts, (whole, pl.Int32)),
        **dict.fromkeys(fields.keys() & {"tags"}, (_tags, pl.List(pl.String))),
        **{field: (_id, pl.String) for field in ("prompt_id", "vote_id") if field in fields},
    }
    for frame in rows.frames:
        empty = (slot for slot in SLOTS if slot not in frame or slot not in {*chosen, *fields})
        frame = frame.with_columns(pl.repeat("", len(frame)).alias(slot) for slot in empty)
        a, b, said = (_each(tidy, pl.String, frame[slot]) for slot in ("model_a", "model_b", "outcome"))
        if "outcome" in chosen:
            decided = _each(outcomes.of, pl.String, a, b, said, frame["winner_tie"])
        else:
            decided = _each(_one_hot, pl.String, *frame.select(ONE_HOT))
        values = [_each(read, kind, frame[field]) for field, (read, kind) in readers.items()]
        is_judged = _each(lambda text: fold(text) in _MODEL_SOURCES, pl.Boolean, frame["source"])
        votes = pl.DataFrame([a, b, decided.alias("outcome"), *values, is_judged.alias("model_judged")])
        sizes = {field: votes[field].str.len_chars() for field in ("model_a", "model_b", "voter")}
        if "tags" in votes:
            sizes["tags"] = votes["tags"].list.eval(pl.element().str.len_chars()).list.max()
        faults = {
            "flaw": frame["flaw"] != "",
            **{side: votes[side].str.contains(r'^(\{"|\[["{\]]|\{\}|$)') for side in ("model_a", "model_b")},
            **{f"long {field}": size > LONGEST_NAME for field, size in sizes.items()},
            "itself": votes["model_a"] == votes["model_b"],
            "outcome": votes["outcome"].is_null(),
            "ambiguous": votes["outcome"] == "ambiguous",
            **{field: _is_unreadable(frame[field], votes[field]) for field in ("voted_at", *counts)},
            "tags": frame["tags"].str.contains(r"^\[?\{"),
        }
        fault = pl.select(pl.coalesce(pl.when(found).then(pl.lit(name)) for name, found in faults.items())).to_series()
        bad = frame.with_columns(fault=fault).drop_nulls("fault")
        # Files that were joined repeat their header.
        like = (_each(fold, pl.String, bad[side]) == fold(chosen.get(side, "")) for side in ("model_a", "model_b"))
        yield votes.filter(fault.is_null()), bad.filter(~pl.all_horizontal(like))


def problem(rows: Rows, row: Mapping[str, Any]) -> tuple[str, str]:
    """A sentence that says what is wrong with a bad row, and the option that could help, if there is one."""
    cause, option = (row["flaw"], "") if row["flaw"] else _explain(row["fault"], row, rows.columns)
    return f"{rows.columns.file} {rows.unit} {row['number']}: {cause}", option


class _Outcomes:
    """`of` gives a row's outcome, or `ambiguous`, or None. `given` has the values that the user explained."""

    def __init__(self, rows: Rows, given: Mapping[str, str]) -> None:
        chosen = rows.columns.chosen
        self._given = {tidy(value).lower(): outcome for value, outcome in given.items()}
        self._given |= {tidy(value): outcome for value, outcome in given.items()}
        # A side's own heading, as in `model_x`, stands for that side.
        pairs = [*_SIDE_WORDS, (fold(chosen.get("model_a", "")), fold(chosen.get("model_b", "")))]
        self._words = dict.fromkeys(map(fold, _TIE_WORDS), "tie")
        self._words |= {word: side for pair in pairs for word, side in zip(pair, OUTCOMES, strict=False) if word}
        # AlpacaEval's runs from 1, for the first generator, to 2. Its first version wrote a draw as 0.
        self._is_scale, self._is_thumbs = pairs[-1][0] == "generator1", chosen.get("outcome") == THUMBS
        # For a model that is named like an outcome, the other rows show whether the file uses words or names.
        used = set[str | None]()
        if any(fold(name) in self._words for side in OUTCOMES[:2] for _, name in rows.cells(side)):
            for _, a, b, said in rows.cells("model_a", "model_b", "outcome"):
                named, meant = _named(tidy(a), tidy(b), tidy(said)), self._words.get(word := _word(tidy(said)))
                if bool(named) != bool(meant) and word and meant != "tie":
                    used.add(None if named else word)
        self._uses_names = used == {None}
        words = [word for pair in pairs if None not in used and used.intersection(pair) for word in pair]
        self._used_words = {*words, *map(fold, _TIE_WORDS)} if words else set()

    def of(self, a: str, b: str, said: str, is_tie: str) -> str | None:
        if given := self._given.get(said) or self._given.get(said.lower()):
            return given
        named, meant = _named(a, b, said), self._words.get(_word(said))
        if named and meant and named != meant and _word(said) not in self._used_words:
            return named if self._uses_names and meant != "tie" else "ambiguous"
        if meant or named:
            return meant or named
        if re.fullmatch(r"tie ?\([a-z _-]*\)", said.lower()) or (is_unknown(said) and _flag(is_tie)):
            return "tie"
        if (value := number(said.replace(",", "."))) is not None and self._is_thumbs:
            return "model_a" if value == 1 else "model_b" if value == -1 else None
        if value is not None and self._is_scale and (value == 0 or 1 <= value <= 2):
            return "tie" if value in (0, 1.5) else "model_a" if value < 1.5 else "model_b"
        return None


def _one_hot(*cells: str) -> str | None:
    """The outcome that three columns mark: for a, for b and for a tie."""
    flags = [_flag(cell) for cell in cells]
    return OUTCOMES[flags.index(True)] if flags.count(False) == 2 and True in flags else None


def _flag(cell: str) -> bool | None:
    found = re.fullmatch(r"(1(?:[.,]0+)?|true|yes)|0(?:[.,]0+)?|false|no|", tidy(cell).lower())
    return bool(found[1]) if found else None


def _named(a: str, b: str, said: str) -> str | None:
    if said not in (a, b) and a.lower() != b.lower():
        a, b, said = a.lower(), b.lower(), said.lower()
    return "model_a" if said == a else "model_b" if said == b else None


@lru_cache(2**12)
def _word(said: str) -> str:
    # Signs stay in a word, because `A+` and `a?` do not plainly mean `a`.
    return re.sub(r"[ _()]|\b-\b", "", said.lower())


def _each(read: Callable[..., Any], kind: Any, *texts: pl.Series) -> pl.Series:
    """What `read` makes of each row of the texts, or null where that does not fit. Equal rows are read once."""
    distinct = (given := pl.DataFrame(texts)).unique()
    values = pl.Series(list(map(read, *(column.to_list() for column in distinct))), dtype=kind, strict=False)
    found = given.join(distinct.with_columns(value=values), given.columns, maintain_order="left")
    return found["value"].alias(texts[0].name)


def _is_unreadable(texts: pl.Series, values: pl.Series) -> pl.Series:
    return ~_each(is_unknown, pl.Boolean, texts.set(values.is_not_null(), ""))


def _tags(text: str) -> list[str] | None:
    """A list, as JSON, Python or NumPy writes it, or text with commas, semicolons or bars between the tags."""
    if not isinstance(tags := unpacked(text), list):
        is_list = text.startswith("[") and text.endswith("]")
        tags = (
            re.split(r"""['"]?(?:,\s*|['"]\s+['"])['"]?""", text.strip("[]'\"")) if is_list else re.split("[,;|]", text)
        )
    return sorted({tidy(text_in(tag)) for tag in tags if not is_unknown(text_in(tag))}) or None


def _id(text: str) -> str | None:
    return md5(tidy(text).encode(), usedforsecurity=False).hexdigest() if len(text) > 64 else tidy(text) or None


def _explain(fault: str, cells: Mapping[str, str], columns: VoteColumns) -> tuple[str, str]:
    chosen, column = columns.chosen, {field: quoted(name)[1:-1] for field, name in columns.by_field().items()}
    if fault in ("model_a", "model_b"):
        return f"{column[fault]} holds no model's name. Name both sides.", ""
    if (field := fault.removeprefix("long ")) != fault:
        found = f"{column[field]} is {quoted(cells[field].strip())}, which is over {LONGEST_NAME} characters long"
        return f"{found}. Use a shorter name.", f"--column {field}=NAME names another column"
    if fault == "itself":
        model = quoted(cells["model_a"].strip())
        return f"{column['model_a']} and {column['model_b']} are both {model}. A battle needs two models.", ""
    if fault == "outcome" and "outcome" not in chosen:
        flags = ", ".join(quoted(cells[slot]) for slot in ONE_HOT if slot in chosen)
        return f"{column['outcome']} are {flags}. Put 1 in one of them and 0 in the rest.", ""
    field = "outcome" if fault == "ambiguous" else fault
    found = f"{column[field]} is {quoted(cells[field].strip())}"
    if field == "outcome":
        doubt = ", which is both an outcome and a model's name" if fault == "ambiguous" else ""
        return f"{found}{doubt}. Use model_a, model_b or tie.", "--outcome VALUE=model_a says what a value means"
    fixes = {"voted_at": "a date such as 2024-01-31 14:30:00", "tags": "names with commas between them"}
    fix = fixes.get(field, "a whole number under two billion")
    return f"{found}. Use {fix}, or leave it empty.", f"--column {field}= leaves the column out"
