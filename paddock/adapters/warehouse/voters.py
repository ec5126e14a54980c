"""Reads voters' votes for screening, and writes the table of voters."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from paddock.adapters.warehouse.counting import counted_battles, names_in, number
from paddock.adapters.warehouse.duck import literal
from paddock.domain.arena.records import Void
from paddock.domain.arena.screening import LEAST_PICKS, Picks, Suspicion

_BY_PEOPLE = "source <> 'model_judged'"
_PICKS = f"""
    SELECT coalesce(screened.number, -1)::INTEGER, a.number::INTEGER, b.number::INTEGER, outcome = 'model_a'
    FROM fresh JOIN numbers a ON model_a = a.name JOIN numbers b ON model_b = b.name
    LEFT JOIN screened ON voter = screened.name LEFT JOIN voided ON voter = voided.name
    WHERE {_BY_PEOPLE} AND outcome <> 'tie' AND (screened.name IS NOT NULL OR voided.name IS NULL)
"""
_FOUND = literal(
    json.dumps([dict.fromkeys(("voter", "reason", "model", "evidence"), "TEXT") | {"log10_odds": "DOUBLE"}])
)


class Voters:
    """The people who voted in these files of battles. A voided voter is among them, but not a voided import's."""

    def __init__(self, files: Sequence[Path], up_to: int, voids: Sequence[Void]) -> None:
        self._battles = files, 0, up_to, [void for void in voids if void.kind == "import"]
        self._voided = [void.value for void in voids if void.kind == "voter"]

    def exist(self) -> bool:
        with counted_battles(*self._battles) as db:
            return bool(db.execute(f"SELECT 1 FROM fresh WHERE voter IS NOT NULL AND {_BY_PEOPLE} LIMIT 1").fetchall())

    def picks(self) -> tuple[list[str], Picks]:
        """The voters with enough votes to screen, and everyone's picks."""
        with counted_battles(*self._battles) as db:
            busy = db.execute(
                f"""SELECT voter FROM fresh WHERE voter IS NOT NULL AND {_BY_PEOPLE} AND outcome <> 'tie'
                GROUP BY voter HAVING count(*) >= {LEAST_PICKS} ORDER BY voter"""
            )
            voters, names = [voter for (voter,) in busy.fetchall()], names_in(db)
            for table, listed in (("screened", voters), ("numbers", names), ("voided", self._voided)):
                number(db, table, listed)
            columns = db.execute(_PICKS if voters else f"{_PICKS} LIMIT 0").fetchnumpy().values()
        voided = set(self._voided)
        return voters, Picks(tuple(names), np.array([v in voided for v in voters], bool), *map(np.asarray, columns))

    def write(self, arena: str, suspects: Mapping[str, Suspicion], target: Path) -> int:
        found = json.dumps([{"voter": voter, **dict(suspicion)} for voter, suspicion in suspects.items()])
        query = f"""
            SELECT $arena AS arena, voter, votes, reason IS NOT NULL AS suspect, reason, model, evidence, log10_odds,
                voter IN (SELECT name FROM voided) AS voided
            FROM (SELECT voter, count(*) AS votes FROM fresh WHERE voter IS NOT NULL AND {_BY_PEOPLE} GROUP BY voter)
            LEFT JOIN (SELECT unnest(from_json($found, {_FOUND}), recursive := true)) USING (voter)
        """
        with counted_battles(*self._battles) as db:
            number(db, "voided", self._voided)
            copy = f"COPY ({query}) TO {literal(target)} (FORMAT parquet, COMPRESSION zstd)"
            return int(db.execute(copy, {"arena": arena, "found": found}).fetchall()[0][0])
