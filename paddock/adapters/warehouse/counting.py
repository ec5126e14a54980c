"""Reduces battles to pair counts in DuckDB, and keeps the counts so far in a file."""

import json
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import numpy as np

from paddock.adapters.files import replacing
from paddock.adapters.warehouse.duck import literal, read_parquet, read_widened, worker
from paddock.domain.arena.pairs import BUCKET_BITS, LENGTH_BUCKETS, MODEL_BITS, NO_LENGTH, Counts
from paddock.domain.arena.records import Void
from paddock.domain.arena.settings import JudgedBy
from paddock.domain.arena.style import FEATURES, MARKDOWN, MARKDOWN_COLUMNS, StyledBattles

KINDS: tuple[JudgedBy, ...] = ("people", "model")

# The bucket is `length_bucket`, as seen from the side with the lower number.
_COUNT = f"""
    SELECT (((least(a, b) << {MODEL_BITS}) | greatest(a, b)) << {BUCKET_BITS} | coalesce(bucket, {NO_LENGTH})) << 1
            | by_model::BIGINT AS key,
        countif(won AND NOT tied)::BIGINT, countif(NOT won AND NOT tied)::BIGINT, countif(tied)::BIGINT
    FROM (
        SELECT a.number AS a, b.number AS b, source = 'model_judged' AS by_model,
            outcome = 'tie' AS tied, (outcome = 'model_a') = (a.number < b.number) AS won,
            {LENGTH_BUCKETS} + sign(length_a - length_b) * sign(b.number - a.number) * (
                ({2 * LENGTH_BUCKETS} * abs(length_a - length_b) + length_a + length_b)
                // greatest(2 * (length_a + length_b), 1)
            ) AS bucket
        FROM fresh JOIN numbers a ON model_a = a.name JOIN numbers b ON model_b = b.name
    )
    GROUP BY key
"""
_ADDED_COLUMNS = {**dict.fromkeys(MARKDOWN_COLUMNS, "BIGINT"), "tags": "VARCHAR[]"}
_HAS_MARKDOWN_COUNTS = " OR ".join(f"({name}_a IS NOT NULL AND {name}_b IS NOT NULL)" for name in MARKDOWN)
_SHARES = (f"coalesce(({name}_a - {name}_b)::FLOAT / greatest({name}_a + {name}_b, 1)::FLOAT, 0)" for name in FEATURES)
_STYLES = f"""
    SELECT a.number::INTEGER, b.number::INTEGER,
        (CASE outcome WHEN 'model_a' THEN 1 WHEN 'model_b' THEN -1 ELSE 0 END)::TINYINT,
        {_HAS_MARKDOWN_COUNTS}, {", ".join(_SHARES)}
    FROM fresh JOIN numbers a ON model_a = a.name JOIN numbers b ON model_b = b.name
    WHERE (source = 'model_judged') = $by_model
"""


@dataclass(frozen=True)
class Tally:
    """The counts of the battles up to the id `counted_to`. `voids` is a hash of what was left out.

    `styled` are the kinds of judge that have a battle with counts of Markdown, and `tags` counts each tag's battles.
    """

    voids: str
    counted_to: int = 0
    counts: Mapping[JudgedBy, Counts] = field(default_factory=lambda: dict.fromkeys(KINDS, Counts()))
    styled: frozenset[JudgedBy] = frozenset()
    tags: Mapping[str, int] = field(default_factory=dict)


def count_battles(
    tally: Tally, files: Sequence[Path], up_to: int, voids: Sequence[Void], tag: str | None = None
) -> Tally:
    """Adds the battles that the tally lacks. Counts to which nothing was added stay the same objects."""
    with counted_battles(files, tally.counted_to, up_to, voids, tag) as db:
        names = tuple(dict.fromkeys([*tally.counts["people"].names, *tally.counts["model"].names, *names_in(db)]))
        number(db, "numbers", names)
        kinds = db.execute(f"SELECT DISTINCT source = 'model_judged' FROM fresh WHERE {_HAS_MARKDOWN_COUNTS}")
        styled = {KINDS[by_model] for (by_model,) in kinds.fetchall()}
        tagged = "SELECT tag, count(*) FROM (SELECT unnest(tags) AS tag FROM fresh WHERE tags IS NOT NULL) GROUP BY tag"
        tags = dict(db.execute(tagged).fetchall()) if tag is None else {}
        keys, *columns = (np.asarray(column, np.int64) for column in db.execute(_COUNT).fetchnumpy().values())
    counts = dict(tally.counts)
    for bit, judged_by in enumerate(KINDS):
        if (own := keys & 1 == bit).any():
            counts[judged_by] = counts[judged_by].plus(names, keys[own] >> 1, np.stack([c[own] for c in columns]))
    return Tally(tally.voids, up_to, counts, tally.styled | styled, Counter(tally.tags) + Counter(tags))


def styled_battles(
    tally: Tally, judged_by: JudgedBy, files: Sequence[Path], voids: Sequence[Void], tag: str | None = None
) -> StyledBattles:
    """The battles behind one of the tally's counts, one by one."""
    with counted_battles(files, 0, tally.counted_to, voids, tag) as db:
        number(db, "numbers", tally.counts[judged_by].names)
        found = db.execute(_STYLES, {"by_model": judged_by == "model"}).fetchnumpy()
    a, b, result, has_counts, *shares = map(np.asarray, found.values())
    return StyledBattles(a, b, result, np.stack(shares), has_counts)


def count_competitors(files: Sequence[Path], others: Collection[str]) -> int:
    """How many different names these files of votes and `others` have."""
    sides = " UNION ".join(f"SELECT model_{side} FROM {read_parquet([file])}" for file in files for side in "ab")
    with worker() as db:
        number(db, "others", list(others))
        return int(db.execute(f"SELECT count(*) FROM ({sides} UNION SELECT name FROM others)").fetchall()[0][0])


@contextmanager
def counted_battles(
    files: Sequence[Path], after: int, up_to: int, voids: Sequence[Void], tag: str | None = None
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection with the view `fresh`: the battles between two ids that are not voided, and have the tag if any."""
    conditions = [f"battle_id BETWEEN {after + 1} AND {up_to}"]
    with worker() as db:
        for kind, column in (("voter", "voter"), ("import", "import_id::VARCHAR")):
            if values := [void.value for void in voids if void.kind == kind]:
                number(db, f"void_{kind}", values)
                conditions.append(f"NOT coalesce({column} IN (SELECT name FROM void_{kind}), false)")
        if tag is not None:
            conditions.append(f"list_contains(tags, {literal(tag)})")
        battles = read_widened(files, _ADDED_COLUMNS)
        yield db.execute(f"CREATE TEMP VIEW fresh AS FROM {battles} WHERE {' AND '.join(conditions)}")


def names_in(db: duckdb.DuckDBPyConnection) -> list[str]:
    """The competitors in the view `fresh`, sorted."""
    found = db.execute("SELECT DISTINCT model_a FROM fresh UNION SELECT DISTINCT model_b FROM fresh").fetchall()
    return sorted(name for (name,) in found)


def number(db: duckdb.DuckDBPyConnection, table: str, names: Sequence[str]) -> None:
    """Makes a temporary table of each `name` and its `number`."""
    listed = "SELECT unnest(from_json($names, '[\"VARCHAR\"]')) AS name, unnest(range($count)) AS number"
    db.execute(f"CREATE TEMP TABLE {table} AS {listed}", {"names": json.dumps(names), "count": len(names)})


def save_tally(tally: Tally, file: Path) -> None:
    names = [tally.counts[kind].names for kind in KINDS]
    heading = json.dumps([tally.voids, tally.counted_to, names, sorted(tally.styled), tally.tags])
    arrays = [array for kind in KINDS for array in (tally.counts[kind].keys, tally.counts[kind].outcomes)]
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, np.frombuffer(heading.encode(), np.uint8), *arrays)


def load_tally(file: Path) -> Tally | None:
    """The stored counts, or None if they are missing or damaged. The battles are then counted again."""
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            heading, *arrays = (stored[f"arr_{number}"] for number in range(1 + 2 * len(KINDS)))
        voids, counted_to, names, styled, tags = json.loads(heading.tobytes())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    counts = {kind: Counts(tuple(names[at]), *arrays[2 * at : 2 * at + 2]) for at, kind in enumerate(KINDS)}
    return Tally(voids, counted_to, counts, frozenset(styled), tags)
