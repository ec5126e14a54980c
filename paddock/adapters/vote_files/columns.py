"""Which of a file's columns serves for which field."""

import re
from collections.abc import Iterable, Mapping, Sequence

from paddock.domain.arena.style import MARKDOWN_COLUMNS
from paddock.domain.errors import Refused
from paddock.domain.text import fold, listed, quoted

COUNTS = ("length_a", "length_b", *MARKDOWN_COLUMNS)
FIELDS = (
    *("model_a", "model_b", "outcome", "voted_at", "voter", *COUNTS),
    *("reply_a", "reply_b", "tags", "prompt_id", "vote_id"),
)
ONE_HOT = ("winner_a", "winner_b", "winner_tie")
SLOTS = (*FIELDS, *ONE_HOT, "source", "status")
# Open WebUI rates one model up or down, against each of those that answered beside it.
RATED, OPPONENTS, THUMBS = "data.model_id", "data.sibling_model_ids", "data.rating"
# Label Studio's list of answers, and Argilla's flat and nested ones.
_ANSWERS = ("annotations.result.value.selected", "preference.responses", "responses.preference.value")


def _pairs(*patterns: str, sides: Sequence[str] = ("a b", "left right", "1 2", "x y")) -> list[tuple[str, str]]:
    return [(pattern.format(a), pattern.format(b)) for a, b in map(str.split, sides) for pattern in patterns]


# Every list is in order of preference. Beside left and right, model_x and model_y tend to hold numeric ids.
_MODELS = ("model_{}", "{}_model", "model_{}_name", "model_name_{}", "player_{}", "system_{}", "generator_{}")
_SIDES = [
    *_pairs(*_MODELS, sides=("a b", "left right")),
    ("left", "right"),
    *_pairs(*_MODELS, sides=("1 2", "x y")),
    ("a", "b"),
    (RATED, OPPONENTS),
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
        *("chosenmodelname", "chosenmodel", "winnername", "winningmodel", *_ANSWERS, THUMBS),
    ),
    "winner_tie": ("winner_tie", "tie", "is_tie", "draw", "both_equal"),
    "voted_at": ("voted_at", "tstamp", "timestamp", "created_at", "datetime", "date", "time", "ts"),
    "voter": (
        *("voter", "voter_id", "judge", "judge_id", "worker", "worker_id", "user_id", "user", "annotator", "rater"),
        *("completed_by", "completed_by.id"),
    ),
    "source": ("source",),
    "tags": ("tags", "tag", "categories", "category"),
    "prompt_id": ("prompt_id", "question_id"),
    "vote_id": ("vote_id", "battle_id", "annotation_id", "id", "uuid"),
}
# These count only within a list of answers.
_OF_ANSWERS = {"voter": ("users",), "status": ("was_cancelled", "status")}


class VoteColumns:
    """The columns of a table of votes. An empty name in `named` leaves a field out. A slot is our name for a column."""

    def __init__(self, file: str, named: Mapping[str, str]) -> None:
        self.file, self.named, self.chosen = file, named, dict[str, str]()
        for field, name in named.items():
            if field not in FIELDS:
                raise Refused(f"--column: {quoted(field)} is not a field. Use one of {', '.join(FIELDS)}.")
            if not name and field in FIELDS[:3]:
                raise Refused(f"--column {field}= names no column, and every vote needs {field}. Add the name.")

    def likeness(self, names: Sequence[str]) -> float:
        return 1 - len(_lacking(self._match(names))) / 3

    def fewest_cells(self, names: Sequence[str]) -> int | None:
        """A row may stop after its outcome, if a lost cell would show by shifting that."""
        ends = {slot: names.index(name) + 1 for slot, name in self._match(names).items()}
        last = ends.get("outcome", max(ends.get(slot, 0) for slot in ONE_HOT))
        return last if last > max(ends.get("model_a", 0), ends.get("model_b", 0)) else None

    def may_be_unanswered(self) -> bool:
        """Whether rows are tasks or ratings, in which it is usual to have no vote."""
        outcome = self.chosen.get("outcome", "")
        return bool({"annotations", "responses"} & {*outcome.split(".")}) or outcome == THUMBS

    def from_replies(self) -> list[str]:
        """The counts that are taken from a reply, since they have no column and were not left out."""
        lacking = (field for field in COUNTS if field not in (*self.chosen, *self.named))
        return [field for field in lacking if f"reply_{field[-1]}" in self.chosen]

    def by_field(self) -> dict[str, str]:
        """The chosen columns by the fields that they fill: one-hot columns the outcome, and a reply its counts."""
        fields = {"outcome": ", ".join(self.chosen[slot] for slot in ONE_HOT if slot in self.chosen)} | self.chosen
        fields |= {field: self.chosen[f"reply_{field[-1]}"] for field in self.from_replies()}
        return {field: fields[field] for field in (*FIELDS, "source") if fields.get(field) and "reply" not in field}

    def choose(self, names: Sequence[str]) -> None:
        """Fills the slots that are still empty, or refuses names that lack a needed column."""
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
        self.chosen = chosen | self.chosen

    def _match(self, names: Sequence[str]) -> dict[str, str]:
        by_word = {fold(name): name for name in reversed(names) if fold(name)}
        chosen = {field: name if name in names else by_word.get(fold(name)) for field, name in self.named.items()}

        def look_up(scope: str, words: Sequence[str]) -> list[str]:
            found = (by_word.get(fold(scope + word), "") for word in words)
            return [name for name in found if name and name.startswith(scope)]

        def take(slot: str, candidates: Iterable[str]) -> None:
            chosen.setdefault(slot, next((name for name in candidates if name not in chosen.values()), None))

        def take_pair(first: str, second: str, pairs: Sequence[tuple[str, str]], scopes: Sequence[str]) -> None:
            whole = [found for scope in scopes for pair in pairs if len(found := look_up(scope, pair)) == 2]
            # Without its partner, a bare `a` is more likely a value than a heading.
            lone = [pair for pair in pairs if pair != ("a", "b") or first in chosen or second in chosen]
            for side, slot in enumerate((first, second)):
                take(slot, [pair[side] for pair in whole] or look_up("", [pair[side] for pair in lone]))

        take_pair("model_a", "model_b", _SIDES, list(dict.fromkeys(["", *map(_scope, names)]))[:100])
        beside_models = list(dict.fromkeys(["", _scope(chosen["model_a"] or "")]))
        outcomes = (name for scope in beside_models for name in look_up(scope, _SINGLES["outcome"]))
        # `--column model_a=winner --column model_b=loser` needs the first side's column for the outcome too.
        outcome = chosen.setdefault("outcome", next(outcomes, None)) or ""
        if not outcome:
            take_pair("winner_a", "winner_b", _WINS, beside_models)
        # An answer's own voter and time come before its task's.
        within = [outcome[: dot.end()] for dot in re.finditer(r"\.", outcome)][::-1]
        within = [f"{outcome}.", *within] if within else []
        for slot in ("winner_tie", "voted_at", "voter", "source", "status", "tags", "prompt_id", "vote_id"):
            words = _SINGLES.get(slot, ())
            inner = (name for scope in within for name in look_up(scope, (*words, *_OF_ANSWERS.get(slot, ()))))
            take(slot, [*inner, *(name for scope in beside_models for name in look_up(scope, words))])
        take_pair("length_a", "length_b", _LENGTHS, beside_models)
        for mark, pairs in _MARKDOWN.items():
            take_pair(f"{mark}_a", f"{mark}_b", pairs, beside_models)
        take_pair("reply_a", "reply_b", _REPLIES, beside_models)
        return {slot: name for slot in SLOTS if (name := chosen.get(slot))}


def _scope(name: str) -> str:
    """The path to the object that holds a column, with its last dot."""
    return name[: name.rfind(".") + 1]


def _lacking(chosen: Mapping[str, str]) -> list[str]:
    one_hot = "winner_a" in chosen and "winner_b" in chosen
    return [field for field in FIELDS[:3] if field not in chosen and not (field == "outcome" and one_hot)]
