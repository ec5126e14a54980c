"""Paddock's front doors. From Python, `paddock.query` reads the warehouse."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars


def query(
    sql: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None, *, home: str | PathLike[str] | None = None
) -> "polars.DataFrame":
    """Runs a query that can change nothing. `parameters` fill `?` or `$name`. `home` replaces PADDOCK_HOME."""
    import polars

    from resources.home import Home
    from services.platform import Platform
    from services.warehouse.query import run_query

    with run_query(Platform(Home.from_environment(home), create=False), sql, parameters) as result:
        # Selecting gives a second column of the same name a suffix. Polars would refuse it.
        return polars.DataFrame(result.select("*"))
