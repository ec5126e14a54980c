"""One asset for each table that is copied from the ledger."""

from collections.abc import Sequence

import dagster as dg

from assets.contest.engine_image import engine_image
from assets.contest.round_result import round_result
from assets.contest.stress_metrics import stress_metrics
from assets.contest.verdict import verdict
from assets.step import PlatformResource
from services.warehouse.publish import publish
from services.warehouse.schema import TABLES


def table_asset(name: str, deps: Sequence[dg.AssetsDefinition], group: str = "warehouse") -> dg.AssetsDefinition:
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
    def _table(platform: PlatformResource) -> dg.MaterializeResult[None]:
        published = publish(platform, name)
        return dg.MaterializeResult(metadata={"dagster/row_count": published.rows, "rewritten": published.partitions})

    return _table


contest_leaderboard = table_asset("contest_leaderboard", [round_result], group="contest")

published = [
    table_asset("submissions", [engine_image, verdict]),
    table_asset("stage_events", [engine_image, verdict]),
    table_asset("stress_requests", [stress_metrics]),
    table_asset("stress_metrics", [stress_metrics]),
    table_asset("round_entries", [round_result]),
]
