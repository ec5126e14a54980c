"""Makes the asset of a warehouse table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg

from assets.step import PlatformResource
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES
from paddock.services.warehouse.publish import publish


def table_asset(
    name: str,
    deps: Sequence[dg.AssetsDefinition],
    group: str = "warehouse",
    then: Callable[[dg.DagsterInstance, Platform], Mapping[str, Any]] = lambda *_: {},
) -> dg.AssetsDefinition:
    """`then` runs once the table is published, and returns more metadata."""
    table = TABLES[name]
    columns = [dg.TableColumn(column, kind, table.columns[column]) for column, kind in table.types.items()]

    @dg.asset(
        key=[group, name],
        deps=deps,
        group_name=group,
        description=table.comment,
        kinds={"duckdb", "parquet"},
        metadata={"dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": name},
    )
    def _table(context: dg.AssetExecutionContext, platform: PlatformResource) -> dg.MaterializeResult[None]:
        published = publish(platform, name)
        metadata: dict[str, Any] = {"dagster/row_count": published.rows, "refreshed": published.partitions}
        return dg.MaterializeResult(metadata={**metadata, **then(context.instance, platform)})

    return _table
