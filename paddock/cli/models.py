"""A model's commands: chat, feedback, and its life cycle."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from paddock.cli.backend import backend
from paddock.cli.options import Csv, Id, Json, one_form
from paddock.cli.output import print_csv, print_json_rows, report, say

if TYPE_CHECKING:
    from paddock.domain.portal.access import Change

app = typer.Typer()

SHOWN_BATTLES = 20
Top = Annotated[
    int | None,
    typer.Option(
        min=1, max=10**9, metavar="N", help=f"The newest N. Default: {SHOWN_BATTLES}, or all with --csv and --json."
    ),
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="For the model's log.")]


@app.command()
def chat(
    model_id: Id,
    message: Annotated[str | None, typer.Argument(metavar="[MESSAGE]", help="Default: each line of stdin.")] = None,
    bot_name: Annotated[str, typer.Option(metavar="NAME")] = "Bot",
    user_name: Annotated[str, typer.Option(metavar="NAME")] = "You",
    memory: Annotated[str, typer.Option(metavar="TEXT", help="Who the bot is.")] = "",
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="The scene, or an example.")] = "",
    json: Json = False,
) -> None:
    """Talk to a deployed model."""
    from paddock.cli.chatting import request_for

    setting, said = {"bot_name": bot_name, "user_name": user_name, "memory": memory, "prompt": prompt}, list[str]()
    with backend().chatting(model_id) as ask:
        for line in _typed(user_name) if message is None else [message]:
            reply = ask(request_for(setting, [*said, line]))
            said += [line, reply.model_output]
            report(json, reply, f"{bot_name}: {reply.model_output}" if message is None else reply.model_output)
            sys.stdout.flush()


@app.command()
def feedback(
    model_id: Id,
    result: Annotated[Literal["won", "lost", "tied"] | None, typer.Option(help="Only these battles.")] = None,
    top: Top = None,
    csv: Csv = False,
    json: Json = False,
) -> None:
    """Read your model's battles, with their comments and conversations."""
    from paddock.cli.arena_text import print_feedback
    from paddock.domain.arena.feedback import Feedback

    one_form(csv, json)
    limit = top or (None if csv or json else SHOWN_BATTLES)
    battles = islice(backend().feedback(model_id, result, newest_first=bool(limit)), limit)
    # A refusal comes before any output.
    every = chain(first := list(islice(battles, 1)), battles)
    if csv or json:
        (print_csv if csv else print_json_rows)(list(Feedback.model_fields), (list(dict(b).values()) for b in every))
    elif not first:
        say(f"{model_id} has no such battles yet.")
    elif print_feedback(every) == limit:
        say(f"These are the newest {limit}. --top gives more, and --csv and --json give all.")


@app.command()
def deactivate(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Take a model out of chat and battles."""
    ask_for("deactivate", model_id, reason, json)


@app.command()
def redeploy(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Deploy a model again. It keeps its rating."""
    ask_for("redeploy", model_id, reason, json)


@app.command()
def teardown(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Free a model's engine, unless another shares it."""
    ask_for("teardown", model_id, reason, json)


@app.command()
def resubmit(model_id: Id, json: Json = False) -> None:
    """Enter a model again as its next version, or a patch that was withdrawn."""
    ask_for("resubmit", model_id, None, json)


def ask_for(change: "Change", submission_id: str, reason: str | None, json: bool) -> None:
    changed = (place := backend()).change(submission_id, change, reason)
    report(
        json,
        changed,
        f"{changed.id} is {changed.status}." + f" {place.who_works} does the work." * (changed.status == "pending"),
    )


def _typed(name: str) -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print(f"{name}: ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
