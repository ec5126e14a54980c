"""A user's table in DuckDB, in the one shape that every form of file is brought to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import duckdb

from paddock.adapters.warehouse.duck import literal, scan
from paddock.domain.errors import Refused

# In characters. It bounds memory when a quote or a bracket is never closed.
LONGEST_ROW = 4_000_000


class Columns(ABC):
    """Which column means what, in one kind of table. A slot is our name for a column."""

    named: Mapping[str, str] = MappingProxyType({})
    """The columns that the user named, which win over others of nearly the same name."""
    never_nested: Collection[str] = ()
    """The slots in which a JSON list or object counts as an empty cell."""
    lists: Collection[str] = ()
    """The slots in which a Parquet list is given as JSON. In others it counts as an empty cell."""
    exact = False
    """Whether a JSON number keeps every digit. DuckDB rounds it to a double, and is much faster."""

    @abstractmethod
    def likeness(self, names: Sequence[str]) -> float:
        """The share of the needed columns that are among these names."""

    @abstractmethod
    def choose(self, names: Sequence[str]) -> dict[str, str]:
        """The file's column for each slot that it fills. Raises `Refused` if a needed one is missing."""

    def shortest_row(self, positions: Mapping[str, int]) -> int | None:
        """How many cells a row needs for a lost one to be noticed. None means all of them."""
        return max(positions.values()) + 1

    def select(self, cells: Mapping[str, str]) -> dict[str, str]:
        """SQL for each column of the view `staged`, from SQL for each chosen slot's text."""
        return dict(cells)


class Place(NamedTuple):
    """Where a row is, such as `line 14`, and what is wrong with it if it is malformed."""

    label: str
    flaw: str = ""


@dataclass
class Table:
    """The view `staged` has a text for each slot, `blank`, `malformed` and `file_row_number`, which counts from 0.

    `file` is the name that messages use, and `places` goes through the rows of that file again.
    """

    db: duckdb.DuckDBPyConnection
    folder: Path
    file: str
    columns: Columns
    chosen: Mapping[str, str]
    places: Callable[[], Iterable[Place]]

    def locate(self, numbers: Collection[int]) -> dict[int, Place]:
        """Where the rows with these numbers are in the user's file."""
        first = islice(self.places(), max(numbers, default=-1) + 1)
        return {number: place for number, place in enumerate(first) if number in numbers}

    def rows(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's place and its filled cells, by slot. A blank row is left out, and a malformed one is refused."""
        staged = iter(self.db.execute("FROM staged").fetchone, None)
        for (*cells, malformed, blank, _), place in zip(staged, self.places(), strict=False):
            if malformed:
                raise Refused(f"{self.file} {place.label}: {place.flaw}")
            if not blank:
                yield place.label, {slot: cell for slot, cell in zip(self.chosen, cells, strict=True) if cell.strip()}

    def write(self, name: str, query: str, parameters: Mapping[str, object] | None = None) -> Path:
        """Keeps a query's rows, in order, as a Parquet file and as a view that also has `file_row_number`."""
        path = self.folder / f"{name}.parquet"
        # Model names fit a small dictionary. Trying a large one on times and voters only slows the writing.
        options = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 4096, WRITE_BLOOM_FILTER false"
        self.db.execute(f"COPY ({query}) TO {literal(path)} ({options})", parameters)
        self.db.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {scan('parquet', path, 'file_row_number = true')}")
        return path

    def stage(self, rows: str, cells: Mapping[str, str], all_cells: str = "'?'", malformed: str = "false") -> None:
        """Writes the view `staged`. The other arguments are SQL over `rows`."""
        texts = {slot: f"coalesce({cell}, '')" for slot, cell in cells.items()}
        selected = "".join(f"{text} AS {name}, " for name, text in self.columns.select(texts).items())
        # Nearly every row starts with a visible character, and need not be tidied to show that it is not blank.
        first = next(iter(texts.values()), "''")
        blank = f"CASE WHEN ascii({first}) BETWEEN 33 AND 126 THEN false ELSE tidy({all_cells}) = '' END"
        self.write("staged", f"SELECT {selected}{malformed} AS malformed, {blank} AS blank FROM {rows}")

    def leave_out(self, slot: str) -> None:
        """Empties a slot of the view `staged`, whose column has turned out to mean something else."""
        rows = scan("parquet", self.folder / "staged.parquet", "file_row_number = true")
        self.db.execute(f"CREATE OR REPLACE VIEW staged AS SELECT * REPLACE ('' AS {slot}) FROM {rows}")
        self.chosen = {name: column for name, column in self.chosen.items() if name != slot}

    def has(self, rows: str) -> bool:
        """Whether there is a row in `rows`, which is SQL for what follows FROM."""
        return bool(self.db.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall())
