"""Runs an analyst's query. It can read the warehouse, and change nothing."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from paddock.adapters.warehouse.duck import connect, literal
from paddock.domain.errors import Refused

_OPENING_COMMENTS = re.compile(r"\A(\s|--[^\n]*|/\*.*?\*/)*", re.DOTALL)
_EXPLAIN = re.compile(r"(?is)explain\b\s*(?:analy[sz]e\b|\(\s*(?:analy[sz]e|format)[\w\s,']*\))?(.*)")
_WORD = re.compile(r'"?(\w+|[(),])')
_RUNS_TEXT = ("query", "json_execute_serialized_sql")


def catalog_stamp(catalog: Path) -> str | None:
    """The stamp that a catalog was written with, or None if it cannot be used."""
    try:
        with connect() as db:
            stamp, files = _attach(db, catalog)
    except duckdb.Error:
        return None
    return stamp if all(Path(file).exists() for file in files) else None


@contextmanager
def answer(catalog: Path, query: str, parameters: object = None) -> Iterator[duckdb.DuckDBPyRelation]:
    """Runs a query that only reads, and yields its result for the caller to fetch from."""
    with connect() as db:
        files = _attach(db, catalog)[1]
        allowed = ", ".join(map(literal, {*files, *map(glob.escape, files)}))
        db.execute(
            f"SET allowed_paths = [{allowed}]; SET enable_external_access = false; SET lock_configuration = true"
        )
        try:
            _check_reads_only(db, query)
            _check_hides_nothing(query)
            yield db.sql(query, params=parameters)
        except duckdb.PermissionException:
            raise Refused(f"A query reads the warehouse only. To join other files, open {catalog} in DuckDB.") from None
        except duckdb.Error as error:
            raise Refused(str(error)) from None
        except UnicodeError:
            raise Refused("The query is not valid UTF-8.") from None


def _attach(db: duckdb.DuckDBPyConnection, catalog: Path) -> tuple[str, list[str]]:
    db.execute(f"ATTACH {literal(catalog)} AS warehouse (TYPE duckdb, READ_ONLY); USE warehouse")
    [(stamp, files)] = db.execute("SELECT stamp, files FROM paddock.catalog()").fetchall()
    return stamp, files


def _check_reads_only(db: duckdb.DuckDBPyConnection, query: str) -> None:
    statements = db.extract_statements(query)
    if not statements:
        raise Refused('The query is empty. Try "show tables".')
    for statement in statements:
        text = _OPENING_COMMENTS.sub("", statement.query)
        explained = _EXPLAIN.match(text)
        # DuckDB expands a query with PIVOT into several statements.
        from_pivot = statement.type.name == "MULTI" and re.match(r"(?i)[\s(]*(pivot|with|from|select)\b", text)
        if explained:
            _check_reads_only(db, explained[1])
        elif statement.type != duckdb.StatementType.SELECT and not from_pivot:
            raise Refused(
                f"A query can only read, and this one is {statement.type.name}. Use SELECT, or --csv to export."
            )


def _check_hides_nothing(query: str) -> None:
    """DuckDB counts `WITH x AS (COPY ...) FROM x` as a SELECT, and a file that it may read it may also overwrite."""
    # DuckDB takes some other characters for spaces, and this way offsets count bytes and characters alike.
    plain = re.sub(r"[^\x00-\x7f]", " ", query).lower()
    starts = [start for start, _ in duckdb.tokenize(plain) if not plain.startswith(("--", "/*"), start)]
    tokens = [word[1] if (word := _WORD.match(plain, start)) else "" for start in starts]
    for before, this, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if (before, this) == ("(", "copy") and after not in (")", ","):
            raise Refused("A query can only read, and this one holds a COPY. Use --csv to export.")
        if this in _RUNS_TEXT and after == "(":
            raise Refused(f"A query can only read, and {this}() could run anything.")
