"""What a file's outcomes mean."""

from collections.abc import Mapping

from paddock.adapters.table_files.table import Table
from paddock.domain.errors import Refused
from paddock.domain.text import fold, quoted

OUTCOMES = ("model_a", "model_b", "tie")
_SIDE_WORDS = [
    (fold(form.format(a)), fold(form.format(b)))
    for a, b in (("a", "b"), ("left", "right"))
    for form in ("{}", "model_{}", "response_{}", "{} wins", "{} is better", "{}vote")
] + [("model1", "model2"), ("first", "second")]
_TIE_WORDS = ("tie", "tied", "draw", "equal", "tie (bothbad)", "both_bad", "both_good", "tievote", "bothbad_vote")

_NAMED = """CASE WHEN said = a THEN 'model_a' WHEN said = b THEN 'model_b' WHEN lower(a) = lower(b) THEN NULL
    WHEN lower(said) = lower(a) THEN 'model_a' WHEN lower(said) = lower(b) THEN 'model_b' END"""
# Signs stay in a word, because `A+` and `a?` do not plainly mean `a`.
_ROWS = f"""(
    SELECT *, {_NAMED} AS named, regexp_replace(lower(said), '[ _()]|\\b-\\b', '', 'g') AS word FROM (
        SELECT *, file_row_number AS number, tidy(model_a) AS a, tidy(model_b) AS b, tidy(outcome) AS said FROM staged
    )
)"""
_ONE_HOT = """CASE flag(winner_a) || flag(winner_b) || flag(winner_tie)
    WHEN '100' THEN 'model_a' WHEN '010' THEN 'model_b' WHEN '001' THEN 'tie' END"""
# A tie with its kind, as in `tie (inconsistent)`; or no winner, beside a column that says that it was a tie.
_OTHER_TIES = r"""CASE WHEN regexp_full_match(lower(said), 'tie ?\([a-z _-]*\)') THEN 'tie'
    WHEN winner_tie <> '' THEN CASE WHEN is_unknown(said) AND flag(winner_tie) = '1' THEN 'tie' END END"""
# AlpacaEval's runs from 1, for the first generator, to 2. Its first version wrote a draw as 0.
_PREFERENCE = """[CASE WHEN n IN (0, 1.5) THEN 'tie' WHEN n BETWEEN 1 AND 1.5 THEN 'model_a'
    WHEN n BETWEEN 1.5 AND 2 THEN 'model_b' END FOR n IN [try_cast(replace(said, ',', '.') AS DOUBLE)]][1]"""


def check_outcomes(outcomes: Mapping[str, str]) -> None:
    for value, outcome in outcomes.items():
        if outcome not in OUTCOMES:
            raise Refused(f"--outcome: {quoted(value)} cannot mean {quoted(outcome)}. Use model_a, model_b or tie.")


def decided_rows(table: Table, outcomes: Mapping[str, str]) -> tuple[str, dict[str, object]]:
    """SQL and its parameters for the staged rows, with `number`, the sides `a` and `b`, and `decided`.

    `decided` is an outcome, `ambiguous`, or null.
    """
    table.db.execute(r"""
        CREATE MACRO flag(x) AS CASE WHEN regexp_full_match(lower(tidy(x)), '1([.,]0+)?|true|yes') THEN '1'
            WHEN regexp_full_match(lower(tidy(x)), '0([.,]0+)?|false|no|') THEN '0' END
    """)
    if "outcome" not in table.chosen:
        return f"(SELECT *, {_ONE_HOT} AS decided FROM {_ROWS})", {}
    # A side's own heading, as in `model_x`, stands for that side.
    pairs = [*_SIDE_WORDS, (fold(table.chosen["model_a"]), fold(table.chosen["model_b"]))]
    meanings = dict.fromkeys(map(fold, _TIE_WORDS), "tie")
    meanings |= {word: side for pair in pairs for word, side in zip(pair, OUTCOMES, strict=False) if word}
    parameters: dict[str, object] = {"words": list(meanings), "meanings": list(meanings.values())}
    rows = f"(SELECT *, $meanings[list_position($words, word)] AS meant FROM {_ROWS})"
    as_word, as_name = _settle(table, rows, parameters, pairs)
    on_a_scale = _PREFERENCE if fold(table.chosen["model_a"]) == "generator1" else "NULL"
    query = f"""(
        SELECT *, coalesce(
            $given[coalesce(list_position($values, said), list_position($lowered, lower(said)))],
            CASE WHEN meant IS NULL THEN named WHEN named IS NULL OR named = meant THEN meant
                WHEN list_contains($as_word, word) THEN meant
                WHEN {as_name} AND meant <> 'tie' THEN named ELSE 'ambiguous' END,
            {_OTHER_TIES}, {on_a_scale}
        ) AS decided FROM {rows}
    )"""
    values = [" ".join(value.split()) for value in outcomes]
    # An empty list would have no type, and no tidied cell holds a NUL.
    lists = {"given": outcomes.values(), "values": values, "lowered": map(str.lower, values), "as_word": as_word}
    return query, parameters | {name: [*items, "\0"] for name, items in lists.items()}


def _settle(
    table: Table, rows: str, parameters: Mapping[str, object], pairs: list[tuple[str, str]]
) -> tuple[list[str], bool]:
    """For a model named like an outcome: the words that the other rows use as words, and whether they use names."""
    clash = """
        SELECT 1 FROM staged WHERE list_contains($words, fold(model_a)) OR list_contains($words, fold(model_b)) LIMIT 1
    """
    if not table.db.execute(clash, {"words": parameters["words"]}).fetchall():
        return [], False
    plain = f"""
        SELECT DISTINCT CASE WHEN named IS NULL THEN word END FROM {rows}
        WHERE (named IS NULL) <> (meant IS NULL) AND said <> '' AND coalesce(meant, '') <> 'tie'
    """
    used = {word for (word,) in table.db.execute(plain, parameters).fetchall()}
    if None in used:
        return [], used == {None}
    words = [word for pair in pairs if used.intersection(pair) for word in pair]
    return [*words, *map(fold, _TIE_WORDS)] if words else [], False
