"""Which of a file's columns serves for which field."""

from collections.abc import Collection, Mapping, Sequence

from paddock.adapters.table_files.table import Columns
from paddock.adapters.warehouse.duck import literal
from paddock.domain.arena.style import CODE_BLOCK, MARKDOWN, MARKDOWN_COLUMNS
from paddock.domain.errors import Refused
from paddock.domain.text import fold, listed, quoted

COUNTS = ("length_a", "length_b", *MARKDOWN_COLUMNS)
FIELDS = ("model_a", "model_b", "outcome", "voted_at", "voter", *COUNTS, "reply_a", "reply_b", "tags", "prompt_id")
ONE_HOT = ("winner_a", "winner_b", "winner_tie")
SLOTS = (*FIELDS, *ONE_HOT, "source")


def _pairs(*patterns: str, sides: Sequence[str] = ("a b", "left right", "1 2", "x y")) -> list[tuple[str, str]]:
    return [(pattern.format(a), pattern.format(b)) for a, b in map(str.split, sides) for pattern in patterns]


# Every list is in order of preference. Beside left and right, model_x and model_y tend to hold numeric ids.
_MODELS = ("model_{}", "{}_model", "model_{}_name", "model_name_{}", "player_{}", "system_{}", "generator_{}")
_SIDES = [
    *_pairs(*_MODELS, sides=("a b", "left right")),
    ("left", "right"),
    *_pairs(*_MODELS, sides=("1 2", "x y")),
    ("a", "b"),
]
_WINS = _pairs("winner_model_{}", "winner_{}", "{}_wins")
_LENGTHS = _pairs("length_{}", "len_{}", "{}_length", "{}_len", "response_{}_length", "chars_{}", "tokens_{}")
_MARKDOWN = {
    "headers": _pairs("headers_{}", "header_count_{}", "{}_headers"),
    "lists": _pairs("lists_{}", "list_count_{}", "{}_lists"),
    "bold": _pairs("bold_{}", "bold_count_{}", "{}_bold"),
}
_REPLIES = _pairs(
    "response_{}", "reply_{}", "answer_{}", "output_{}", "completion_{}", "{}_response", "conversation_{}"
)
_SINGLES = {
    "outcome": (
        *("winner", "outcome", "result", "vote", "preference", "preferred", "choice", "verdict", "label"),
        *("chosenmodelname", "chosenmodel", "winnername", "winningmodel"),
    ),
    "winner_tie": ("winner_tie", "tie", "is_tie", "draw", "both_equal"),
    "voted_at": ("voted_at", "tstamp", "timestamp", "created_at", "datetime", "date", "time", "ts"),
    "voter": ("voter", "voter_id", "judge", "judge_id", "worker", "worker_id", "user_id", "user", "annotator", "rater"),
    "source": ("source",),
    "tags": ("tags", "tag", "categories", "category"),
    "prompt_id": ("prompt_id", "question_id"),
}


class VoteColumns(Columns):
    """The columns of a table of votes. An empty name in `named` leaves a field out."""

    never_nested = ("model_a", "model_b")
    lists = ("tags", "reply_a", "reply_b")

    def __init__(self, file: str, named: Mapping[str, str]) -> None:
        self.file, self.named = file, named
        for field, name in named.items():
            if field not in FIELDS:
                raise Refused(f"--column: {quoted(field)} is not a field. Use one of {', '.join(FIELDS)}.")
            if not name and field in FIELDS[:3]:
                raise Refused(f"--column {field}= names no column, and every vote needs {field}. Add the name.")

    def likeness(self, names: Sequence[str]) -> float:
        return 1 - len(_lacking(self._match(names))) / 3

    def shortest_row(self, positions: Mapping[str, int]) -> int | None:
        # A lost cell shows only if it shifts the outcome.
        last = positions.get("outcome", max(positions.get(slot, 0) for slot in ONE_HOT))
        return last + 1 if last > max(positions["model_a"], positions["model_b"]) else None

    def select(self, cells: Mapping[str, str]) -> dict[str, str]:
        texts = {slot: cells.get(slot, "''") for slot in SLOTS if not slot.startswith("reply")}
        for field in _from_replies(cells, self.named):
            name, side = field.split("_")
            said = _said(cells[f"reply_{side}"], "chr(10)" if name in MARKDOWN else "''")
            reply = f"replace({said}, chr(13) || chr(10), chr(10))"
            count = f"length(trim({reply}))"
            if name in MARKDOWN:
                prose = f"regexp_replace({reply}, {literal(CODE_BLOCK)}, '', 'g')"
                count = f"len(regexp_extract_all({prose}, {literal(MARKDOWN[name])}))"
            texts[field] = f"if(trim({reply}) = '', '', {count}::VARCHAR)"
        return texts

    def choose(self, names: Sequence[str]) -> dict[str, str]:
        chosen = self._match(names)
        has = f"Its columns are {listed(names)}." if names else "It has no columns."
        for field, name in self.named.items():
            if name and field not in chosen:
                raise Refused(f"{self.file} has no column {quoted(name)}. {has} Correct --column {field}=NAME.")
        if lacking := _lacking(chosen):
            options = " ".join(f"--column {field}=NAME" for field in lacking)
            raise Refused(
                f"{self.file} has no column for {' or '.join(lacking)}. {has} "
                f"Add a header such as model_a,model_b,winner, or pass {options}."
            )
        if chosen["model_a"] == chosen["model_b"]:
            raise Refused(f"{self.file}: both sides come from {quoted(chosen['model_a'])}. Give --column two columns.")
        return chosen

    def _match(self, names: Sequence[str]) -> dict[str, str]:
        by_word = {fold(name): name for name in reversed(names) if fold(name)}
        chosen = {field: name if name in names else by_word.get(fold(name)) for field, name in self.named.items()}

        def take(slot: str, candidates: Sequence[str]) -> None:
            present = (by_word[word] for word in map(fold, candidates) if word in by_word)
            chosen.setdefault(slot, next((name for name in present if name not in chosen.values()), None))

        def take_pair(first: str, second: str, pairs: Sequence[tuple[str, str]]) -> None:
            whole = [pair for pair in pairs if all(fold(name) in by_word for name in pair)]
            # Without its partner, a bare `a` is more likely a value than a heading.
            usable = whole or [pair for pair in pairs if pair != ("a", "b") or first in chosen or second in chosen]
            take(first, [a for a, _ in usable])
            take(second, [b for _, b in usable])

        take_pair("model_a", "model_b", _SIDES)
        # `--column model_a=winner --column model_b=loser` needs the first side's column for the outcome too.
        chosen.setdefault("outcome", next((by_word[word] for word in _SINGLES["outcome"] if word in by_word), None))
        if not chosen["outcome"]:
            take_pair("winner_a", "winner_b", _WINS)
        for slot in ("winner_tie", "voted_at", "voter", "source", "tags", "prompt_id"):
            take(slot, _SINGLES[slot])
        take_pair("length_a", "length_b", _LENGTHS)
        for mark, pairs in _MARKDOWN.items():
            take_pair(f"{mark}_a", f"{mark}_b", pairs)
        take_pair("reply_a", "reply_b", _REPLIES)
        return {slot: name for slot in SLOTS if (name := chosen.get(slot))}


def by_field(chosen: Mapping[str, str], named: Collection[str] = ()) -> dict[str, str]:
    """The chosen columns by the fields that they fill: one-hot columns the outcome, and a reply its counts."""
    fields = {slot: name for slot, name in chosen.items() if slot not in (*ONE_HOT, "reply_a", "reply_b")}
    fields |= {field: chosen[f"reply_{field[-1]}"] for field in _from_replies(chosen, named)}
    fields.setdefault("outcome", ", ".join(chosen[slot] for slot in ONE_HOT if slot in chosen))
    return {field: fields[field] for field in (*FIELDS, "source") if field in fields}


def _said(cell: str, between: str) -> str:
    """SQL for what a model wrote: the cell, or its replies where that is a JSON list of them or a whole chat."""
    content = """CASE json_type(turn->'content') WHEN 'ARRAY' THEN array_to_string(turn->>'$.content[*].text', '')
        ELSE turn->>'content' END"""
    replies = f"""[CASE json_type(turn) WHEN 'VARCHAR' THEN turn->>'$'
        WHEN 'OBJECT' THEN if(lower(turn->>'role') IN ('assistant', 'model', 'bot'), {content}, NULL) END
        FOR turn IN json_extract({cell}, '$[*]')]"""
    is_nested = rf"""regexp_matches({cell}, '^\[\s*(\]|"|null|\{{.*"role")', 's') AND json_valid({cell})"""
    return f"CASE WHEN {is_nested} THEN coalesce(array_to_string({replies}, {between}), '') ELSE {cell} END"


def _from_replies(chosen: Collection[str], named: Collection[str]) -> list[str]:
    """The counts that are taken from a reply, since they have no column and were not left out."""
    return [field for field in COUNTS if f"reply_{field[-1]}" in chosen and field not in (*chosen, *named)]


def _lacking(chosen: Mapping[str, str]) -> list[str]:
    one_hot = "winner_a" in chosen and "winner_b" in chosen
    return [field for field in FIELDS[:3] if field not in chosen and not (field == "outcome" and one_hot)]
