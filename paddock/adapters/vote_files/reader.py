"""From a user's file to checked votes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import duckdb

from paddock.adapters.table_files.reader import read_table
from paddock.adapters.vote_files.checks import check_rows, count_problems, first_problems
from paddock.adapters.vote_files.columns import VoteColumns, by_field
from paddock.adapters.vote_files.outcomes import check_outcomes
from paddock.adapters.vote_files.times import DateOrder, define_instant
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.text import printable

_NONE: Mapping[str, str] = MappingProxyType({})
_PROBLEMS_SHOWN = 5
_VOTES = """
    SELECT row_number() OVER () AS position, * EXCLUDE (fault, file_row_number) FROM checked WHERE fault IS NULL
"""
# A sum of hashes ignores order but counts repeats. Tidied text holds no tab, so tabs keep the fields apart.
_SUMS = """
    SELECT count(*), sum(('0x' || left(hash, 16))::UBIGINT), sum(('0x' || right(hash, 16))::UBIGINT)
    FROM (
        SELECT sha256(concat(model_a, chr(9), model_b, chr(9), outcome, chr(9), epoch_us(voted_at), chr(9), voter,
            chr(9), length_a, chr(9), length_b, chr(9), model_judged::INTEGER)) AS hash
        FROM votes
    )
"""


@dataclass(frozen=True)
class VotesRead:
    """What a file held. `problems` explains the first skipped rows.

    `digest` ignores the votes' form and order. Other tags, prompts or Markdown do not make them other votes.
    """

    imported: int
    skipped: int
    problems: tuple[str, ...]
    columns: dict[str, str]
    digest: str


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
    check_outcomes(outcomes)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with read_table(source, file, wanted, encoding=encoding, scratch=target.parent.resolve()) as table:
            define_instant(table, date_order)
            check_rows(table, outcomes)
            skipped = count_problems(table)
            problems = first_problems(table, _PROBLEMS_SHOWN if skip_bad else 1) if skipped else []
            if problems and not skip_bad:
                raise _refusal(*problems[0], skipped)
            votes = table.write("votes", _VOTES)
            imported, low, high = table.db.execute(_SUMS).fetchall()[0]
            votes.replace(target)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise PlatformFault(
            f"{file} could not be imported: {error}. Check the free space and permissions of {target.parent}."
        ) from error
    digest = hashlib.sha256(f"{imported} {low or 0} {high or 0}".encode()).hexdigest()
    shown = tuple(problem for problem, _ in problems)
    return VotesRead(imported, skipped, shown, by_field(table.chosen, columns) if table.chosen else {}, digest)


def _refusal(problem: str, option: str, count: int) -> Refused:
    skip = f"--skip-bad-rows passes over {'this row' if count == 1 else f'all {count:,} bad rows'}"
    return Refused(f"{problem}\nNothing was imported. {f'{option}, and ' if option else ''}{skip}.")
