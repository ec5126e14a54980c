"""Which of a file's votes an arena holds already."""

import glob
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from paddock.adapters.vote_files import bounded, write_votes
from paddock.adapters.warehouse.duck import literal, read_parquet, read_widened, worker

CAST_HERE = 0
"""It stands for the votes that no import brought, among the imports' ids."""
_TYPES = {"voter": "TEXT", "voted_at": "TIMESTAMP", "prompt_id": "TEXT", "vote_id": "TEXT"}
# So many equal rows in the same order are no coincidence.
_RUN = 20
# Single rows may be equal, as when a form with several questions is sent. A stretch of them has been copied.
_TWICE = """
    WITH keyed AS (
        SELECT position, hash(voted_at, vote_id) AS stamp,
            md5_number(concat_ws(chr(9), model_a, model_b, outcome, voter, voted_at, prompt_id, vote_id)) AS key
        FROM new WHERE voted_at IS NOT NULL OR vote_id IS NOT NULL
    )
    SELECT coalesce(sum(votes), 0)::BIGINT FROM (
        SELECT count(*) AS votes
        FROM keyed JOIN (SELECT key, min(position) AS first FROM keyed GROUP BY key HAVING count(*) > 1) USING (key)
        WHERE position > first GROUP BY position - first
        HAVING count(DISTINCT stamp) >= 10 AND max(position) - min(position) < 2 * votes AND min(position - first) >= 10
    )
"""


@dataclass(frozen=True)
class Votes:
    """An import's stored file, or else the warehouse's battles, of which those that were cast here are meant."""

    files: list[Path]
    model_judged: bool = False
    are_battles: bool = False

    def sql(self) -> str:
        rows = read_widened(self.files, _TYPES)
        if self.are_battles:
            return f"""SELECT *, battle_id AS position, source = 'model_judged' AS judged
                FROM {rows} WHERE import_id IS NULL"""
        return f"SELECT *, model_judged OR {self.model_judged} AS judged FROM {rows}"


@dataclass
class Repeats:
    """`known` counts the votes that each earlier import holds. `doubts` says why others might be in one too.

    `own` counts the votes that the file itself holds twice, as it does if overlapping exports were joined.
    """

    own: int = 0
    known: dict[int, int] = field(default_factory=dict)
    doubts: dict[int, str] = field(default_factory=dict)


def find_repeats(new: Votes, earlier: Mapping[int, Votes], folder: Path) -> Repeats:
    """If any are known, the others are written to `new.parquet` in the folder."""
    with bounded(folder) as db:
        db.execute(f"CREATE VIEW new AS {new.sql()}; CREATE TABLE repeated (position BIGINT)")
        own = _traits(db, "new")
        found = Repeats(db.execute(_TWICE).fetchall()[0][0] if own & {"vote_id", "second"} else 0)
        for number, votes in earlier.items():
            db.execute(f"CREATE OR REPLACE VIEW old AS {votes.sql()}")
            known, doubt = _compare(db, own & _traits(db, "old"))
            found.known |= {number: known} if known else {}
            found.doubts |= {number: doubt} if doubt and number != CAST_HERE else {}
        if found.known:
            others = f"{read_parquet(new.files)} ANTI JOIN repeated USING (position) ORDER BY position"
            note = f"KV_METADATA {{repeats: {literal(' '.join(map(str, found.known)))}}}"
            write_votes(db, f"(SELECT * EXCLUDE (position) FROM {others})", folder / "new.parquet", note)
    return found


def relies_on(file: Path) -> set[int]:
    """The imports whose votes were left out of this stored file."""
    with worker() as db:
        query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'repeats'"
        return {int(each) for (ids,) in db.execute(query, [glob.escape(str(file))]).fetchall() for each in ids.split()}


def _traits(db: duckdb.DuckDBPyConnection, votes: str) -> set[str]:
    """The optional fields that any of the votes has, and the units to which their times are given."""
    tests = {name: f"{name} IS NOT NULL" for name in _TYPES}
    tests |= {"minute": "voted_at <> date_trunc('day', voted_at)", "second": "second(voted_at) > 0"}
    found = db.execute(f"SELECT {', '.join(f'bool_or({test})' for test in tests.values())} FROM {votes}").fetchall()
    return {name for name, has in zip(tests, found[0], strict=True) if has}


def _compare(db: duckdb.DuckDBPyConnection, shared: set[str]) -> tuple[int, str]:
    """Adds the votes that `old` holds to `repeated`. Returns their number, and any doubt about the rest."""

    def count(rows: str) -> int:
        return int(db.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    pair = ["judged", "model_a", "model_b", *sorted(shared & {"voter", "prompt_id"})]
    # A spreadsheet that saves a file again may drop the seconds, or the time of day.
    unit = next((unit for unit in ("second", "minute") if unit in shared), "day")
    when = [f"date_trunc('{unit}', voted_at)"] * ("voted_at" in shared)
    vote, is_timed = [*pair, "outcome"], {"voter", "minute"} <= shared or "second" in shared
    has_ids = "vote_id" in shared and not is_timed and not count(_clashing_ids(shared))
    if not (is_timed or has_ids or {"voter", "voted_at"} <= shared):
        same, olds = count(_matched(vote + when)), count("old")
        is_repeat = (olds and same == olds) or count(_runs(vote + when, min(_RUN, count("new"))))
        # One voter seldom votes twice on one prompt.
        is_repeat = is_repeat or (same and {"voter", "prompt_id"} <= shared)
        return 0, "repeats its rows, with no id, or voter and time, to know a vote by" if is_repeat else ""
    key = [*vote, *when, *["vote_id"] * has_ids]
    db.execute(f"CREATE OR REPLACE TABLE matched AS FROM {_matched(key)}")
    # Votes with neither a time nor an id may be equal by chance, unless the files are known to overlap.
    known = count("matched") if count("matched WHERE coalesce(voted_at::TEXT, vote_id) IS NOT NULL") else 0
    timed = "WHERE voted_at IS NOT NULL"
    changed = {"voter", "second"} <= shared and count(f"{_matched(pair + when)} {timed}") - count(f"matched {timed}")
    db.execute(f"INSERT INTO repeated SELECT position FROM matched WHERE {known} > 0")
    if changed:
        return known, f"gives another outcome for {changed:,} of its votes"
    is_shifted = not known and count(f"{_runs(vote, _RUN)} WHERE are_varied")
    return known, "repeats its rows, with other times or ids" if is_shifted else ""


def _key(parts: Iterable[str]) -> str:
    """Tidied text holds no tab, so tabs keep the fields apart."""
    return f"md5_number(concat({', chr(9), '.join(parts)}))"


def _matched(parts: list[str]) -> str:
    """The votes in `new` that have an equal in `old`, each of which is matched only once."""
    return f"""(
        SELECT position, voted_at, vote_id FROM (
            SELECT position, voted_at, vote_id, {_key(parts)} AS key FROM new ANTI JOIN repeated USING (position)
        ) JOIN (SELECT {_key(parts)} AS key, count(*) AS held FROM old GROUP BY key) USING (key)
        QUALIFY row_number() OVER (PARTITION BY key ORDER BY position) <= held
    )"""


def _clashing_ids(shared: set[str]) -> str:
    """Ids that stand for other votes in the two files, as they do if they only number the rows."""
    who, what = _key(["vote_id", *shared & {"voter"}]), _key(["model_a", "model_b", "outcome"])
    new, old = (f"(SELECT {who} AS who, {what} AS what FROM {v} WHERE vote_id IS NOT NULL)" for v in ("new", "old"))
    return f"{old} AS o SEMI JOIN {new} USING (who) ANTI JOIN {new} USING (who, what)"


def _runs(parts: list[str], length: int) -> str:
    """The places where `old` has the first or the last rows of `new`, in their order."""
    return f"""(
        SELECT min(key) < max(key) AS are_varied FROM (
            SELECT position, {_key(parts)} AS key, is_first FROM (
                (SELECT *, true AS is_first FROM new ORDER BY position LIMIT {length})
                UNION ALL (SELECT *, false FROM new ORDER BY position DESC LIMIT {length})
            )
        ) AS n JOIN (SELECT position, {_key(parts)} AS key FROM old) AS o USING (key)
        GROUP BY is_first, o.position - n.position HAVING count(*) = {length}
    )"""
