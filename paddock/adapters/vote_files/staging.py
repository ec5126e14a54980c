"""The one shape that every form of file is brought to before its values are judged."""

import glob
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb

from paddock.adapters.vote_files.columns import SLOTS

# One row, with its reply texts, in characters. It bounds memory when a quote or a bracket is never closed.
LONGEST_ROW = 4_000_000


@dataclass(frozen=True)
class Place:
    """Where a row is, such as `line 14`, and what is wrong with its form, if anything."""

    label: str
    flaw: str = ""


@dataclass(frozen=True)
class Staged:
    """The column chosen for each slot, and a way back from staged rows (counted from 0) to the user's file."""

    chosen: Mapping[str, str]
    locate: Callable[[Collection[int]], Mapping[int, Place]]


class Workbench:
    """A DuckDB session that is bounded in memory, and spills to `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.db = duckdb.connect(
            config={
                "memory_limit": "384MB",
                "threads": 2,
                "temp_directory": str(folder / "spill"),
                "autoinstall_known_extensions": False,
            }
        )
        self.db.execute(r"""
            SET TimeZone = 'UTC';
            SET enable_progress_bar = false;
            SET enable_external_file_cache = false;
            CREATE MACRO tidy(x) AS
                trim(regexp_replace(nfc_normalize(x), '(\x1b\[[\d;]*m|[\pZ\p{Cc}\x{200b}\x{feff}])+', ' ', 'g'));
            CREATE MACRO fold(x) AS regexp_replace(lower(x), '[^\pL\pN]+', '', 'g');
            CREATE MACRO is_unknown(x) AS
                lower(x) IN ('', '-', 'na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\n');
        """)

    def close(self) -> None:
        self.db.close()

    def write(self, name: str, query: str, parameters: Mapping[str, object]) -> Path:
        """Keeps a query's rows, in order, as a Parquet file and as a view that also has `file_row_number`."""
        path = self.folder / f"{name}.parquet"
        # Model names fit a small dictionary. Trying a large one on times and voters only slows the writing.
        options = "FORMAT parquet, DICTIONARY_SIZE_LIMIT 4096, WRITE_BLOOM_FILTER false"
        self.db.execute(f"COPY ({query}) TO $target ({options})", {**parameters, "target": str(path)})
        self.db.read_parquet(pattern(path), file_row_number=True, hive_partitioning=False).create_view(name)
        return path

    def stage(
        self,
        rows: str,
        cells: Mapping[str, str],
        parameters: Mapping[str, object],
        *,
        all_cells: str = "'?'",
        malformed: str = "false",
    ) -> None:
        """Writes the view `staged`: a text for each slot, `blank` and `malformed`. `cells` holds SQL over `rows`."""
        texts = {slot: f"coalesce({cells.get(slot, 'NULL::VARCHAR')}, '')" for slot in SLOTS}
        for side in "ab":
            reply = texts.pop(f"reply_{side}")
            if f"reply_{side}" in cells:
                characters = f"length(trim(replace({reply}, chr(13) || chr(10), chr(10))))"
                texts[f"length_{side}"] = f"coalesce(nullif({characters}, 0)::VARCHAR, '')"
        query = f"""
            SELECT {", ".join(f"{text} AS {slot}" for slot, text in texts.items())}, {malformed} AS malformed,
                CASE WHEN ascii({texts["model_a"]}) BETWEEN 33 AND 126 THEN false
                    ELSE tidy({all_cells}) = '' END AS blank
            FROM {rows}
        """
        self.write("staged", query, parameters)


def pattern(path: Path) -> str:
    """DuckDB reads every path as a glob."""
    return glob.escape(str(path))
