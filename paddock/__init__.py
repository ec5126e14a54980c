"""The library and its front doors. From Python, `paddock.compare` compares engines, and `paddock.query` reads SQL."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars

    from paddock.domain.comparison.record import Comparison


def query(
    sql: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None, *, home: str | PathLike[str] | None = None
) -> "polars.DataFrame":
    """Runs a query that can change nothing. `parameters` fill `?` or `$name`. `home` replaces PADDOCK_HOME."""
    import polars

    from paddock.adapters.home import Home
    from paddock.services.warehouse.query import query_home

    with query_home(Home.from_environment(home), sql, parameters) as result:
        # Selecting gives a second column of the same name a suffix. Polars would refuse it, and DuckDB's intervals too.
        named = result.select("*")
        spans = [name for name, kind in zip(named.columns, named.types, strict=True) if str(kind) == "INTERVAL"]
        if quoted := ['"' + name.replace('"', '""') + '"' for name in spans]:
            named = named.select(
                f"* REPLACE ({', '.join(f'(epoch({name}) * 1e6)::BIGINT AS {name}' for name in quoted)})"
            )
        return polars.DataFrame(named).cast({name: polars.Duration("us") for name in spans})


def compare(
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    workload: str | PathLike[str] | None = None,
    rules: str | PathLike[str] | None = None,
    report: str | PathLike[str] | None = None,
    price: float | None = None,
    home: str | PathLike[str] | None = None,
    **options: Any,
) -> "Comparison":
    """As `paddock compare`, whose other options are keywords here, such as `flags_b` and `concurrency=[1, 4]`."""
    from paddock import demo
    from paddock.adapters.home import Home
    from paddock.domain.traffic.formats import given_workload
    from paddock.services.comparing import comparison
    from paddock.services.comparing.pairing import Options
    from paddock.services.platform import Platform
    from paddock.web.report import check_report, write_report

    workload, rules, report = (Path(file) if file else None for file in (workload, rules, report))
    given = given_workload(workload, options.pop("time_unit", None), options.pop("column", None))
    asked = Options(workload=given, rules=rules, **options)
    check_report(report, price)
    result = comparison.compare(Platform(Home.from_environment(home)), str(a), str(b), asked, demo.CAMPAIGN)
    if report:
        write_report(result, report, price)
    return result
