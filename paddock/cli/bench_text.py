"""A run of the load generator, for people and in files."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from pydantic_core import to_json

from paddock.cli.output import print_csv, print_table, say
from paddock.domain.bench.report import Limits, Row, Spread
from paddock.services.bench import Outcome

_NAMES = {"ttft_ms": "first token", "itl_ms": "between tokens", "e2e_ms": "end to end"}


def print_outcome(outcome: Outcome, limits: Limits) -> None:
    figures = outcome.figures
    say(f"{outcome.url}: {figures.completed} completed and {figures.failed} failed, in {figures.duration_s:.2f} s")
    if figures.completed:
        say("")
        spreads = [(name, getattr(figures, field).model_dump().values()) for field, name in _NAMES.items()]
        rows = [[name, *(None if ms is None else f"{ms:.2f}" for ms in values)] for name, values in spreads]
        print_table(["ms", *Spread.model_fields], rows)
        say(
            "",
            f"Throughput: {figures.requests_per_s:.2f} requests and {figures.output_tokens_per_s:.1f} tokens a second",
        )
    if bounds := [f"{_NAMES[field]} {most:g} ms" for field, most in limits.model_dump(exclude_none=True).items()]:
        say(f"Goodput: {figures.goodput_per_s:.2f} requests a second; {figures.good} kept within {', '.join(bounds)}")
    for error, count in figures.errors.items():
        say(f"{count} failed: {' '.join(error.split())}")


def write_rows(rows: Sequence[Row], file: Path) -> None:
    """Writes a row for each request. CSV leaves out the list of gaps, which can outgrow a spreadsheet's cell."""
    if file.suffix.lower() == ".jsonl":
        with file.open("wb") as lines:
            lines.writelines(to_json(vars(row)) + b"\n" for row in rows)
        return
    columns = [field.name for field in fields(Row) if field.name != "itl_ms"]
    with file.open("w", encoding="utf-8", newline="") as table:
        print_csv(columns, ([getattr(row, column) for column in columns] for row in rows), table)
