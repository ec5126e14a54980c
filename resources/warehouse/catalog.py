"""Writes `warehouse.duckdb`. It is replaced by rename, so a reader never blocks a writer or another reader."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from resources.files import replacing
from resources.warehouse.duck import connect, literal, read_parquet
from resources.warehouse.tables import Table, View


def write_catalog(
    target: Path, tables: Sequence[Table], views: Sequence[View], files: Mapping[str, Sequence[Path]], stamp: str
) -> None:
    over_files = [View(table.name, table.comment, _query(table, files), table.columns) for table in tables]
    statements = ["CREATE SCHEMA paddock"]
    for view in [*over_files, *views]:
        statements += [
            f"CREATE VIEW {view.name} AS {view.query}",
            f"COMMENT ON VIEW {view.name} IS {literal(view.comment)}",
        ]
        statements += [
            f'COMMENT ON COLUMN {view.name}."{name}" IS {literal(text)}' for name, text in view.columns.items()
        ]
    listed = ", ".join(literal(file) for paths in files.values() for file in paths)
    statements += [
        f"CREATE VIEW paddock.catalog AS SELECT {literal(stamp)} AS stamp, [{listed}]::VARCHAR[] AS files",
        "COMMENT ON VIEW paddock.catalog IS 'What this catalog was built from. For Paddock itself.'",
        "COMMENT ON COLUMN paddock.catalog.stamp IS 'A hash of the definitions and of the folder of files.'",
        "COMMENT ON COLUMN paddock.catalog.files IS 'Every Parquet file that the views read.'",
    ]
    with replacing(target) as draft:
        with connect() as db:
            db.execute(f"ATTACH {literal(draft)} AS warehouse (TYPE duckdb); USE warehouse")
            db.execute(";\n".join(["BEGIN", *statements, "COMMIT"]))
        draft.chmod(0o444)


def _query(table: Table, files: Mapping[str, Sequence[Path]]) -> str:
    return f"WITH stored AS ({_stored(table, files)}) {table.query}"


def _stored(table: Table, files: Mapping[str, Sequence[Path]]) -> str:
    if paths := files.get(table.name):
        columns = ", ".join(f'"{name}"::{kind} AS "{name}"' for name, kind in table.types.items())
        return f"SELECT {columns} FROM {read_parquet(paths)}"
    nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in table.types.items())
    return f"SELECT {nulls} LIMIT 0"
