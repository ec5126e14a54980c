"""Reduces battles to pair counts in DuckDB, and keeps the counts so far in a file."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from paddock.adapters.files import replacing
from paddock.adapters.warehouse.duck import read_parquet, worker
from paddock.domain.arena.counts import BUCKET_BITS, MODEL_BITS, NO_LENGTH, Counts
from paddock.domain.arena.pairs import LENGTH_BUCKETS
from paddock.domain.arena.records import Void
from paddock.domain.arena.settings import JudgedBy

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


@dataclass(frozen=True)
class Tally:
    """The counts of the battles up to the id `counted_to`. `voids` is a hash of what was left out."""

    voids: str
    counted_to: int = 0
    counts: Mapping[JudgedBy, Counts] = field(default_factory=lambda: dict.fromkeys(KINDS, Counts()))


def count_battles(tally: Tally, files: Sequence[Path], up_to: int, voids: Sequence[Void]) -> Tally:
    """Adds the battles that the tally lacks. Counts to which nothing was added stay the same objects."""
    conditions = [f"battle_id BETWEEN {tally.counted_to + 1} AND {up_to}"]
    with worker() as db:
        for kind, column in (("voter", "voter"), ("import", "import_id::VARCHAR")):
            if values := [void.value for void in voids if void.kind == kind]:
                db.execute(f"CREATE TEMP TABLE void_{kind} AS SELECT unnest(?)", [values])
                conditions.append(f"NOT coalesce({column} IN (FROM void_{kind}), false)")
        db.execute(f"CREATE TEMP VIEW fresh AS FROM {read_parquet(files)} WHERE {' AND '.join(conditions)}")
        found = db.execute("SELECT DISTINCT model_a FROM fresh UNION SELECT DISTINCT model_b FROM fresh").fetchall()
        names = tuple(dict.fromkeys([*tally.counts["people"].names, *tally.counts["model"].names]))
        names += tuple(sorted({name for (name,) in found}.difference(names)))
        listed = "SELECT unnest(from_json($names, '[\"VARCHAR\"]')) AS name, unnest(range($count)) AS number"
        db.execute(f"CREATE TEMP TABLE numbers AS {listed}", {"names": json.dumps(names), "count": len(names)})
        keys, *columns = (np.asarray(column, np.int64) for column in db.execute(_COUNT).fetchnumpy().values())
    counts = dict(tally.counts)
    for bit, judged_by in enumerate(KINDS):
        if (own := keys & 1 == bit).any():
            counts[judged_by] = counts[judged_by].plus(names, keys[own] >> 1, np.stack([c[own] for c in columns]))
    return Tally(tally.voids, up_to, counts)


def save_tally(tally: Tally, file: Path) -> None:
    heading = json.dumps([tally.voids, tally.counted_to, [tally.counts[kind].names for kind in KINDS]])
    arrays = [array for kind in KINDS for array in (tally.counts[kind].keys, tally.counts[kind].outcomes)]
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, np.frombuffer(heading.encode(), np.uint8), *arrays)


def load_tally(file: Path) -> Tally | None:
    """The stored counts, or None if they are missing or damaged. The battles are then counted again."""
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            heading, *arrays = (stored[f"arr_{number}"] for number in range(1 + 2 * len(KINDS)))
        voids, counted_to, names = json.loads(heading.tobytes())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    counts = {kind: Counts(tuple(names[at]), *arrays[2 * at : 2 * at + 2]) for at, kind in enumerate(KINDS)}
    return Tally(voids, counted_to, counts)
