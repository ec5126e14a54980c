"""The library and its front doors. From Python, `paddock.query` reads the warehouse."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from paddock import _aliases

if TYPE_CHECKING:
    import polars

_aliases.serve(__name__)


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
