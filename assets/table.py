"""Makes the asset of a warehouse table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from dagster_project.assets.partitions import campaigns, models
from dagster_project.assets.step import STORED, TOTAL_ROWS, Report, step
from paddock.adapters.ledger.publication import MODEL_PARTITION
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES, warehouse_of
from paddock.services.warehouse.publish import publish, rows_and_revision


def table_asset(
    name: str,
    deps: Sequence[dg.AssetsDefinition | dg.AssetSpec],
    group: str = "warehouse",
    partitions: dg.DynamicPartitionsDefinition = campaigns,
    preview: Callable[[Platform, str], Any] = lambda *_: None,
) -> dg.AssetsDefinition:
    """The table's asset, partitioned as its files are. `preview` gives a partition's first rows."""
    table, prefix = TABLES[name], MODEL_PARTITION if partitions is models else ""
    columns = [dg.TableColumn(column, kind, table.columns[column]) for column, kind in table.types.items()]

    def report(platform: Platform, key: str) -> Report:
        rows, revision = rows_and_revision(platform, name, prefix + key)
        counts = {TOTAL_ROWS: warehouse_of(platform).row_count(table), "dagster/partition_row_count": rows}
        return Report({**counts, "revision": revision, "top": preview(platform, key)})

    def write_stale(platform: Platform) -> Iterator[tuple[str, Report]]:
        keys = (partition.removeprefix(prefix) for partition in publish(platform, name))
        return ((key, report(platform, key)) for key in keys)

    @step(
        f"{group}/{name}",
        partitions,
        deps=deps,
        uses=[*STORED, "warehouse"],
        update=write_stale,
        description=table.comment,
        kinds={"duckdb", "parquet"},
        metadata={"dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": name},
    )
    def write(platform: Platform, key: str) -> Report:
        publish(platform, name, prefix + key)
        return report(platform, key)

    return write
