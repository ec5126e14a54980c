"""The load generator, for any OpenAI-compatible server."""

import gc
import json as json_text
import logging
import math
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from paddock.cli.options import Json, Workload
from paddock.domain.bench.endpoint import Api, read_endpoint
from paddock.domain.errors import Refused

app = typer.Typer()

KEY = "OPENAI_API_KEY"
MAX_REQUESTS, MAX_CONCURRENCY, CLIENTS_AT_A_RATE = 1_000_000, 50_000, 1000


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("It must be a number above 0.")
    return value


def _amount(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, callback=_positive, help=text)


@app.command()
def bench(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server's root, its /v1, or a whole route.")],
    model: Annotated[str, typer.Option("--model", metavar="NAME")],
    concurrency: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=MAX_CONCURRENCY,
            help=f"The most requests at once. Default: 1, or {CLIENTS_AT_A_RATE} with --rate.",
        ),
    ] = None,
    requests: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_REQUESTS)] = 50,
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1)] = 64,
    rate: Annotated[float | None, _amount("R", "Requests a second, at random times. Default: a closed loop.")] = None,
    api: Annotated[Api | None, typer.Option(help="Default: chat, or completions if the server has no chat.")] = None,
    workload: Workload = None,
    warm_up: Annotated[int, typer.Option(metavar="N", min=0, max=MAX_REQUESTS, help="Untimed requests first.")] = 0,
    ignore_eos: Annotated[bool, typer.Option("--ignore-eos", help="Ask for --max-tokens in every reply.")] = False,
    extra: Annotated[str, typer.Option(metavar="JSON", help="More fields for each request. null drops one.")] = "{}",
    max_ttft_ms: Annotated[float | None, _amount("MS", "For goodput: the time to the first token.")] = None,
    max_itl_ms: Annotated[float | None, _amount("MS", "For goodput: a reply's mean gap between tokens.")] = None,
    max_e2e_ms: Annotated[float | None, _amount("MS", "For goodput: the time to the last token.")] = None,
    timeout: Annotated[float, _amount("SECONDS", "For each request.")] = 600,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the times that --rate draws.")] = 0,
    key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The variable that holds the key. Default: {KEY}.")
    ] = None,
    rows: Annotated[Path | None, typer.Option(metavar="FILE", help="A row for each request: .csv or .jsonl.")] = None,
    json: Json = False,
) -> None:
    """Time any OpenAI-compatible server: first token, gaps, throughput and goodput."""
    from paddock import demo
    from paddock.cli.bench_text import print_outcome, write_rows
    from paddock.cli.output import print_json
    from paddock.domain.bench.load import Load
    from paddock.domain.bench.report import Limits
    from paddock.services import bench as service

    if rows and rows.suffix.lower() not in (".csv", ".jsonl"):
        raise typer.BadParameter("The file's name must end in .csv or .jsonl.", param_hint="--rows")
    if key_env is not None and not os.environ.get(key_env):
        raise typer.BadParameter("No such variable is set. Give its name, not the key.", param_hint="--key-env")
    fields = ({"ignore_eos": True} if ignore_eos else {}) | _fields(extra)
    clients = concurrency or (CLIENTS_AT_A_RATE if rate else 1)
    load = Load(model, requests, max_tokens, clients, rate, warm_up, seed, timeout, fields)
    limits = Limits(ttft_ms=max_ttft_ms, itl_ms=max_itl_ms, e2e_ms=max_e2e_ms)
    endpoint = read_endpoint(url, api)
    prompts = service.read_prompts(workload or demo.CAMPAIGN.with_name("prompts.jsonl"))
    if rows and workload and rows.exists() and rows.samefile(workload):
        raise typer.BadParameter("It would overwrite the workload.", param_hint="--rows")
    if rows and (rows.is_dir() or not os.access(rows if rows.exists() else rows.parent, os.W_OK)):
        raise Refused(f"Cannot write {rows}. Give --rows a file in a folder that exists, and that you may write to.")
    # Collecting what the imports made would be a large part of a short run's work.
    gc.freeze()
    outcome = service.bench(endpoint, load, prompts, limits, key_env or KEY)
    if json:
        asked = {"url": outcome.url, "model": model, "concurrency": clients, "rate": rate, "max_tokens": max_tokens}
        noted = {"limits": limits, "generator": outcome.strain, "warnings": outcome.warnings}
        print_json(asked | outcome.figures.model_dump() | noted)
    else:
        print_outcome(outcome, limits)
    for warning in outcome.warnings:
        logging.getLogger("paddock").warning("Warning: %s", warning)
    if rows:
        write_rows(outcome.rows, rows)
    if not outcome.figures.completed:
        raise Refused(f"No request completed. The commonest cause: {next(iter(outcome.figures.errors))}")


def _fields(extra: str) -> dict[str, Any]:
    try:
        fields = json_text.loads(extra)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise typer.BadParameter('It must be a JSON object, such as {"top_k": 20}.', param_hint="--extra")
    if fields.get("stream", True) is not True or fields.get("n", 1) not in (1, None):
        raise typer.BadParameter("Each request is timed as one stream. Leave out stream and n.", param_hint="--extra")
    return fields
