"""The load generator, for any OpenAI-compatible server."""

import gc
import json as json_text
import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from paddock.cli.options import Column, Encoding, Json, MaxE2e, MaxItl, MaxTtft, Price, TimeUnit, amount, positive
from paddock.domain.bench.endpoint import Api, read_endpoint
from paddock.domain.errors import Refused
from paddock.domain.traffic.formats import given_workload

app, workloads = typer.Typer(), typer.Typer(help="Look at prompts, chats and traces.", no_args_is_help=True)

KEY, REQUESTS, SEARCH_S = "OPENAI_API_KEY", 50, 20
MAX_REQUESTS, MAX_CONCURRENCY, CLIENTS_AT_A_RATE = 1_000_000, 50_000, 1000


Scale = Annotated[float, typer.Option(metavar="X", max=100, callback=positive, help="Multiplies a trace's lengths.")]
AllTurns = Annotated[bool, typer.Option("--all-turns", help="Ask each turn of a chat, and not only its last.")]


@app.command()
def bench(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server's root, its /v1, or a whole route.")],
    model: Annotated[str, typer.Option("--model", metavar="NAME")],
    concurrency: Annotated[
        str | None, typer.Option(metavar="N,...", help=f"Most at once. Default: 1, or {CLIENTS_AT_A_RATE} if paced.")
    ] = None,
    requests: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=MAX_REQUESTS, help=f"Default: {REQUESTS}, or a whole trace.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="For a request that states no length.")] = 64,
    rate: Annotated[str | None, typer.Option(metavar="R,...", help="Requests a second, at random times.")] = None,
    api: Annotated[Api | None, typer.Option(help="Default: chat, or completions if the server has no chat.")] = None,
    workload: Annotated[Path | None, typer.Option(metavar="FILE", help="Prompts, chats or a trace.")] = None,
    warm_up: Annotated[int, typer.Option(metavar="N", min=0, max=MAX_REQUESTS, help="Untimed requests first.")] = 0,
    ignore_eos: Annotated[bool, typer.Option("--ignore-eos", help="Ask for --max-tokens in every reply.")] = False,
    extra: Annotated[str, typer.Option(metavar="JSON", help="More fields for each request. null drops one.")] = "{}",
    max_ttft_ms: MaxTtft = None,
    max_itl_ms: MaxItl = None,
    max_e2e_ms: MaxE2e = None,
    timeout: Annotated[float, amount("SECONDS", "For each request.")] = 600,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the times that --rate draws.")] = 0,
    key_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The key's variable. Default: {KEY}, over HTTPS or to this machine."),
    ] = None,
    header: Annotated[list[str] | None, typer.Option(metavar='"NAME: VALUE"', help="For each request.")] = None,
    rows: Annotated[Path | None, typer.Option(metavar="FILE", help="A row for each request: .csv or .jsonl.")] = None,
    json: Json = False,
    speed: Annotated[str | None, typer.Option(metavar="X,...", help="Replay a trace X times as fast.")] = None,
    closed_loop: Annotated[bool, typer.Option("--closed-loop", help="Leave a trace's times aside.")] = False,
    burstiness: Annotated[float, amount("X", "Of --rate: 1 is Poisson, and less is burstier.")] = 1,
    scale: Scale = 1,
    tokenizer: Annotated[str | None, typer.Option(metavar="REPO", help="To fill a trace. Default: --model.")] = None,
    all_turns: AllTurns = False,
    encoding: Encoding = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    reuse_cache: Annotated[bool, typer.Option("--reuse-cache", help="Let it gain from earlier runs.")] = False,
    search: Annotated[float | None, amount("PERCENT", "Find the highest rate at which so many are good.")] = None,
    price: Price = None,
    max_failed: Annotated[float, typer.Option(metavar="PERCENT", min=0, max=100, help="Exit 1 if more fail.")] = 1,
) -> None:
    """Time any OpenAI-compatible server: first token, gaps, throughput and goodput."""
    from paddock import demo
    from paddock.cli.bench_text import print_curve, print_outcome, write_rows
    from paddock.cli.output import print_json, say
    from paddock.domain.bench.capacity import Capacity
    from paddock.domain.bench.load import Load, next_rate
    from paddock.domain.bench.report import Limits
    from paddock.services import bench as service
    from paddock.services.traffic import read_traffic

    if rows and rows.suffix.lower() not in (".csv", ".jsonl"):
        raise typer.BadParameter("The file's name must end in .csv or .jsonl.", param_hint="--rows")
    if key_env is not None and not os.environ.get(key_env):
        raise typer.BadParameter("No such variable is set. Give its name, not the key.", param_hint="--key-env")
    fields = ({"ignore_eos": True} if ignore_eos else {}) | _fields(extra)
    limits = Limits(ttft_ms=max_ttft_ms, itl_ms=max_itl_ms, e2e_ms=max_e2e_ms)
    clients, rates, speeds = _levels(concurrency, "--concurrency"), _levels(rate, "--rate"), _levels(speed, "--speed")
    if bool(rates) + bool(speeds) + closed_loop > 1 or (burstiness != 1 and not rates):
        raise typer.BadParameter("Give one of --rate, --speed and --closed-loop, and --burstiness only with --rate.")
    if search and (search > 100 or limits == Limits() or closed_loop or max(map(len, (clients, rates, speeds))) > 1):
        raise typer.BadParameter("--search takes up to 100, a --max-*-ms, and at most one rate or speed to start from.")
    if price and not search:
        raise typer.BadParameter("--price is for --search, which finds the rate at which tokens are cheapest.")
    endpoint = read_endpoint(url, api, header or ())
    # That variable often holds a key to another service, which nobody meant to send in the clear.
    key_name = key_env or (KEY if service.is_safe_for_a_key(endpoint) else "")
    if rows and workload and rows.exists() and rows.samefile(workload):
        raise typer.BadParameter("It would overwrite the workload.", param_hint="--rows")
    if rows and (rows.is_dir() or not os.access(rows if rows.exists() else rows.parent, os.W_OK)):
        raise Refused(f"Cannot write {rows}. Give --rows a file in a folder that exists, and that you may write to.")
    file = given_workload(workload, time_unit, column) or demo.CAMPAIGN.with_name("prompts.jsonl")
    is_paced = bool(speeds) or not (rates or closed_loop or len(clients) > 1)
    traffic = read_traffic(file, requests and requests + warm_up, scale, all_turns, encoding, is_paced=is_paced)
    held, notes = len(traffic.requests), [*filter(None, [traffic.time_note]), *traffic.notes] if workload else []
    if speeds and not traffic.times_s:
        raise Refused(f"{file} has no times, so --speed has nothing to change. Give --rate.")
    if traffic.times_s and not is_paced:
        notes.append(f"The times in {file} are not used.")
    elif traffic.times_s:
        speeds, requests = speeds or [1], min(requests or held, held)
    count = requests or (held if traffic.requests[0].input_length and not traffic.times_s else REQUESTS)
    if workload and (count > held or (not requests and not search and count < held)):
        notes.append(f"{file} has {held} requests, and is {'repeated' if count > held else 'cut'} to make {count}.")
    for note in notes:
        logging.getLogger("paddock").info("%s", note)
    pace, paces = ("speed", speeds) if speeds else ("rate", rates or [1 if search else None])
    usual = Load(model, count, max_tokens, 1, None, warm_up, seed, timeout, fields, None, burstiness, reuse_cache)
    clients = clients or [CLIENTS_AT_A_RATE if paces[0] else 1]
    levels, outcomes, reports = [{"concurrency": most, pace: each} for most in clients for each in paces], [], []
    met: dict[float, bool] = {}
    # Collecting what the imports made would be a large part of a short run's work.
    gc.freeze()
    for level in levels:
        load = replace(usual, **level, tags_text=not workload or level is not levels[0])
        if search and not requests and not speeds:
            # A queue needs time to build up, and a short run would meet the objective at a rate that cannot last.
            load = replace(load, requests=min(max(count, round(SEARCH_S * level["rate"])), MAX_REQUESTS))
        outcome = service.bench(endpoint, load, traffic, limits, key_name, tokenizer)
        outcomes.append(outcome)
        asked = {"url": outcome.url, "model": model, "rate": None, **level, "max_tokens": max_tokens, "scale": scale}
        noted = {"limits": limits, "generator": outcome.strain, "warnings": outcome.warnings, "notes": notes}
        reports.append(asked | outcome.figures.model_dump() | noted)
        for warning in outcome.warnings:
            logging.getLogger("paddock").warning("Warning: %s", warning)
        if search and outcomes[0].figures.completed:
            met[level[pace]] = 100 * outcome.figures.good >= search * len(outcome.rows)
            levels += [level | {pace: following}] if (following := next_rate(met)) else []
    capacity, highest = None, max(filter(met.get, met), default=None)
    if highest:
        best = outcomes[[level[pace] for level in levels].index(highest)].figures
        times_s = traffic.times_s if workload else ()
        held_rate = highest * (len(times_s[:count]) - 1) / (times_s[:count][-1] or 1) if speeds else highest
        capacity = Capacity.of(held_rate, best.output_tokens / best.completed, times_s, price) if held_rate else None
    if json:
        found = {f"highest_{pace}": highest, "capacity": capacity} if search else {}
        print_json({"levels": reports} | found if search or len(levels) > 1 else reports[0])
    elif len(levels) > 1:
        print_curve([level | {"scale": scale} for level in levels], outcomes, met)
        say(*[str(capacity)] * bool(capacity))
    else:
        print_outcome(outcome, limits, f", scale {scale:g}" * (scale != 1) + f", speed {paces[0]}" * bool(speeds))
    if rows:
        write_rows((replace(row, level=at) for at, each in enumerate(outcomes, 1) for row in each.rows), rows)
    if not any(each.figures.completed for each in outcomes):
        raise Refused(f"No request completed. The commonest cause: {next(iter(outcome.figures.errors))}")
    # A search overloads the server on purpose, so its best level counts.
    worst = (min if search else max)((each.figures for each in outcomes), key=lambda each: each.failed_percent)
    if not worst.failed_percent <= max_failed and worst.failed:
        raise Refused(
            f"{worst.failed} of {worst.completed + worst.failed} requests failed, and --max-failed allows "
            f"{max_failed:g}%. The commonest cause: {next(iter(worst.errors))}"
        )


@workloads.command()
def show(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    model: Annotated[str | None, typer.Option("--model", metavar="REPO", help="Or a folder. It counts tokens.")] = None,
    max_model_len: Annotated[int | None, typer.Option(metavar="N", min=1, help="Default: the model's own.")] = None,
    scale: Scale = 1,
    all_turns: AllTurns = False,
    encoding: Encoding = None,
    time_unit: TimeUnit = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Show a workload's lengths, rate and reuse of prefixes, and whether it fits a model."""
    from paddock.cli.bench_text import print_summary
    from paddock.cli.output import print_json
    from paddock.services.traffic import describe, read_traffic

    traffic = read_traffic(given_workload(file, time_unit, column) or file, None, scale, all_turns, encoding)
    (print_json if json else print_summary)(describe(traffic, model, max_model_len))


def _levels(given: str | None, option: str) -> list[Any]:
    kind, most = (int, MAX_CONCURRENCY) if option == "--concurrency" else (float, 10**12)
    with suppress(ValueError):
        levels = [] if given is None else [kind(each) for each in str(given).split(",")]
        if all(0 < level <= most for level in levels):
            return levels
    raise typer.BadParameter(f"Give a number above 0 and up to {most}, or several such as 1,4,16.", param_hint=option)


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
