"""The `paddock` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from typing import Annotated

import typer

from paddock.cli import (
    analysis,
    arenas,
    backend,
    battles,
    bench,
    campaigns,
    commitments,
    comparing,
    keys,
    models,
    operation,
    submissions,
    tuning,
    upkeep,
)
from paddock.domain.errors import PaddockError
from paddock.domain.text import printable

app = typer.Typer(
    help="Open competitions on LLM serving, run by Dagster on real vLLM and SGLang. Start with `paddock demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (operation, comparing, tuning, submissions, commitments, models, analysis, bench, upkeep):
    app.add_typer(commands.app)
app.add_typer(campaigns.app, name="campaign")
app.add_typer(arenas.app, name="arena")
app.add_typer(battles.app, name="battles")
app.add_typer(keys.app, name="keys")
app.add_typer(bench.workloads, name="workload")


@app.callback()
def _where(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help=f"Work at a portal, with {backend.KEY}. Default: {backend.URL}."),
    ] = None,
) -> None:
    if url is not None and not url.strip():
        raise typer.BadParameter("--url is empty.")
    if url is not None:
        os.environ[backend.URL] = url
    submitting = ("campaign", "check", "try", "submit", "status", "verify", "chat", "leaderboard", "hotkey", "doctor")
    managing = ("commit", "reveal", "feedback", "cancel", "deactivate", "redeploy", "teardown", "resubmit")
    backend.allow_remote(context, *submitting, *managing, "bench", "workload", "compare", "tune", "report", "serve")


class _Progress(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._started = time.time()

    def format(self, record: logging.LogRecord) -> str:
        minutes, seconds = divmod(int(record.created - self._started), 60)
        return f"[{minutes:2}:{seconds:02}] {printable(record.getMessage())}"


def main() -> None:
    # At its usual pace, the collector takes a fifth of the time of imports, and as much again at the exit.
    gc.set_threshold(250_000)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    handler.setFormatter(_Progress())
    log = logging.getLogger("paddock")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # A shell starts a background job with Ctrl-C ignored. Dagster swaps that handler in a run, and SIGTERM follows it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if ending == signal.SIGTERM or signal.getsignal(ending) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="paddock")
    except PaddockError as error:
        sys.exit(printable(str(error)))
    except UnicodeError:
        sys.exit("An argument or the input is not UTF-8 text.")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        sys.exit(printable(f"{where}{error.strerror or error}. `paddock doctor` checks this machine."))
    except RuntimeError as error:
        # DuckDB turns a Ctrl-C in the middle of a query into this.
        if str(error) != "Query interrupted":
            raise
        sys.exit(128 + signal.SIGINT)
