"""Which rows are votes, and what is wrong with the others."""

from collections.abc import Mapping

from paddock.adapters.table_files.table import Table
from paddock.adapters.vote_files.columns import COUNTS, ONE_HOT, by_field
from paddock.adapters.vote_files.outcomes import decided_rows
from paddock.domain.text import fold, quoted

# A length is whole, so 1,234 and 1.234 both group thousands. Only 1.000 could be either.
_WHOLE = r"""
    CREATE MACRO whole(text) AS CASE
        WHEN text = '' THEN NULL
        WHEN regexp_full_match(text, '\d+') THEN try_cast(text AS INTEGER)
        WHEN regexp_full_match(tidy(text), '\d{1,3}\.000') THEN NULL
        WHEN regexp_full_match(tidy(text), '[1-9]\d{0,2}([., ''\x{2019}]\d{3})+([.,]00?)?')
            THEN try_cast(fold(regexp_replace(tidy(text), '[.,]00?$', '')) AS INTEGER)
        WHEN regexp_full_match(text, '\d(\.\d+)?[eE]\+?\d\d?') THEN CASE
            WHEN try_cast(text AS DOUBLE) % 1 = 0 THEN try_cast(try_cast(text AS DOUBLE) AS INTEGER) END
        ELSE try_cast(regexp_extract(tidy(text), '^\+?(\d+)([.,]0*)?$', 1) AS INTEGER)
    END
"""
# A list, as JSON or Python writes it, or text with commas, semicolons or bars between the tags.
_TAGS = r"""CASE WHEN tags <> '' THEN nullif(list_sort(list_distinct([
    tidy(tag) FOR tag IN coalesce(
        CASE WHEN starts_with(tags, '[') THEN try_cast(try_cast(tags AS JSON) AS VARCHAR[]) END,
        try_cast(tags AS VARCHAR[]),
        regexp_split_to_array(tags, '[,;|]')
    ) IF NOT is_unknown(tidy(tag))
])), []) END"""
_OTHERS = {"tags": _TAGS, "prompt_id": "if(length(prompt_id) > 64, md5(tidy(prompt_id)), nullif(tidy(prompt_id), ''))"}
_MODEL_SOURCES = ("modeljudged", "modeljudge", "model", "llm", "llmjudge", "ai")


def check_rows(table: Table, outcomes: Mapping[str, str]) -> None:
    """Writes the view `checked`: each staged row as a vote, and in `fault` the first thing wrong with it."""
    rows, parameters = decided_rows(table, outcomes)
    table.db.execute(_WHOLE)
    fields = by_field(table.chosen, table.columns.named)
    counts = [field for field in COUNTS if field in fields or field.startswith("length")]
    sizes = ", ".join(f"{f'whole({field})' if field in fields else 'NULL::INTEGER'} AS n_{field}" for field in counts)
    others = [f"n_{field} AS {field}" for field in counts] + [f"{_OTHERS[f]} AS {f}" for f in _OTHERS if f in fields]
    query = f"""
        SELECT a AS model_a, b AS model_b, decided AS outcome, moment AS voted_at, nullif(tidy(voter), '') AS voter,
            {", ".join(others)}, fold(source) IN {_MODEL_SOURCES} AS model_judged,
            CASE WHEN malformed THEN 'malformed'
                WHEN blank THEN 'no vote'
                WHEN decided IS NULL AND [fold(a), fold(b), fold(said)] = $header THEN 'no vote'
                WHEN a = '' THEN 'model_a'
                WHEN b = '' THEN 'model_b'
                WHEN a = b THEN 'itself'
                WHEN decided IS NULL THEN 'outcome'
                WHEN decided = 'ambiguous' THEN 'ambiguous'
                WHEN {_unreadable("moment", "voted_at")} THEN 'voted_at'
                {" ".join(f"WHEN {_unreadable(f'n_{field}', field)} THEN '{field}'" for field in counts)}
                WHEN starts_with(tags, '{{') OR starts_with(tags, '[{{') THEN 'tags'
            END AS fault
        FROM (SELECT *, instant(voted_at) AS moment, {sizes} FROM {rows})
    """
    # Files that were joined repeat their header.
    header = [fold(table.chosen.get(slot, "")) for slot in ("model_a", "model_b", "outcome")]
    table.write("checked", query, {**parameters, "header": header})


def count_problems(table: Table) -> int:
    return int(table.db.execute("SELECT count(*) FROM checked WHERE fault <> 'no vote'").fetchall()[0][0])


def first_problems(table: Table, limit: int) -> list[tuple[str, str]]:
    """The first bad rows: a sentence that says what is wrong, and the option that could help, if there is one."""
    query = "SELECT file_row_number, fault FROM checked WHERE fault <> 'no vote' ORDER BY 1 LIMIT ?"
    faults = dict(table.db.execute(query, [limit]).fetchall())
    places = table.locate(faults)
    problems = []
    for number, fault in faults.items():
        found = table.db.execute("FROM staged WHERE file_row_number = ?", [number])
        cells = dict(zip((column[0] for column in found.description), found.fetchall()[0], strict=True))
        cause, option = (places[number].flaw, "") if fault == "malformed" else _explain(fault, cells, table.chosen)
        problems.append((f"{table.file} {places[number].label}: {cause}", option))
    return problems


def _unreadable(value: str, text: str) -> str:
    return f"CASE WHEN {value} IS NULL AND {text} <> '' THEN NOT is_unknown(tidy({text})) END"


def _explain(fault: str, cells: Mapping[str, str], chosen: Mapping[str, str]) -> tuple[str, str]:
    column = {field: quoted(name)[1:-1] for field, name in by_field(chosen).items()}
    if fault in ("model_a", "model_b"):
        return f"{column[fault]} holds no model's name. Name both sides.", ""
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
