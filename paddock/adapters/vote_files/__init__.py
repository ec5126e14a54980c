"""Files of votes from elsewhere, read into one Parquet file with fixed columns."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType

import duckdb

from paddock.adapters.table_files.reader import read_table
from paddock.adapters.table_files.times import DateOrder
from paddock.adapters.vote_files.checks import OUTCOMES, checked, problem
from paddock.adapters.vote_files.columns import VoteColumns
from paddock.adapters.vote_files.rows import Rows
from paddock.adapters.warehouse.duck import connect, literal, read_parquet
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.text import printable, quoted

_NONE: Mapping[str, str] = MappingProxyType({})
_PROBLEMS_SHOWN = 5
# A sum of hashes ignores order but counts repeats. Tidied text holds no tab, so tabs keep the fields apart.
_SUMS = """
    SELECT count(*), sum(('0x' || left(hash, 16))::UBIGINT), sum(('0x' || right(hash, 16))::UBIGINT)
    FROM (
        SELECT sha256(concat(model_a, chr(9), model_b, chr(9), outcome, chr(9), epoch_us(voted_at), chr(9), voter,
            chr(9), length_a, chr(9), length_b, chr(9), model_judged::INTEGER)) AS hash
        FROM {}
    )
"""


@dataclass(frozen=True)
class VotesRead:
    """What a file held. `problems` explains the first skipped rows. `left_out` counts rows with no vote in them.

    `digest` ignores the votes' form and order. Other tags, prompts or Markdown do not make them other votes.
    """

    imported: int
    skipped: int
    problems: tuple[str, ...]
    columns: dict[str, str]
    digest: str
    left_out: int


def read_votes(
    source: Path,
    target: Path,
    *,
    columns: Mapping[str, str] = _NONE,
    outcomes: Mapping[str, str] = _NONE,
    skip_bad: bool = False,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
) -> VotesRead:
    """Writes the votes in a CSV, TSV, JSON, JSON Lines or Parquet file to `target`, whole or not at all."""
    wanted = VoteColumns(file := printable(source.name or str(source)), columns)
    for value, outcome in outcomes.items():
        if outcome not in OUTCOMES:
            raise Refused(f"--outcome: {quoted(value)} cannot mean {quoted(outcome)}. Use model_a, model_b or tie.")
    skipped, problems = 0, list[tuple[str, str]]()
    try:
        batches = read_table(source, file, wanted.likeness, encoding=encoding, fewest_cells=wanted.fewest_cells)
        rows = Rows(batches, wanted)
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".reading-", dir=target.parent.resolve()) as folder, bounded(Path(folder)) as db:
            parts = [Path(folder, f"{at}.parquet") for at in range(len(rows.frames))]
            for part, (votes, bad) in zip(parts, checked(rows, outcomes, date_order), strict=True):
                with part.open("wb") as out:
                    votes.write_parquet(out, compression="lz4")
                skipped += len(bad)
                problems += (problem(rows, row) for row in bad.head(_PROBLEMS_SHOWN - len(problems)).to_dicts())
            if problems and not skip_bad:
                raise _refusal(*problems[0], skipped)
            imported, low, high = db.execute(_SUMS.format(read_parquet(parts))).fetchall()[0]
            write_votes(db, read_parquet(parts), draft := Path(folder, "votes.parquet"))
            draft.replace(target)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise PlatformFault(
            f"{file} could not be imported: {error}. Check the free space and permissions of {target.parent}."
        ) from error
    digest = hashlib.sha256(f"{imported} {low or 0} {high or 0}".encode()).hexdigest()
    shown = tuple(cause for cause, _ in problems)
    return VotesRead(imported, skipped, shown, wanted.by_field(), digest, rows.left_out)


def bounded(folder: Path) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    """A database that spills into the folder whatever does not fit its memory."""
    return connect(memory_limit="384MB", threads="2", temp_directory=str(folder), enable_external_file_cache="false")


def write_votes(db: duckdb.DuckDBPyConnection, votes: str, target: Path, *options: str) -> None:
    """Numbers the votes in their order. `votes` is SQL for what follows FROM."""
    # Model names fit a small dictionary. Trying a large one on times and voters only slows the writing.
    form = ", ".join(("FORMAT parquet, DICTIONARY_SIZE_LIMIT 4096, WRITE_BLOOM_FILTER false", *options))
    db.execute(f"COPY (SELECT row_number() OVER () AS position, * FROM {votes}) TO {literal(target)} ({form})")


def _refusal(problem: str, option: str, count: int) -> Refused:
    skip = f"--skip-bad-rows passes over {'this row' if count == 1 else f'all {count:,} bad rows'}"
    return Refused(f"{problem}\nNothing was imported. {f'{option}, and ' if option else ''}{skip}.")
