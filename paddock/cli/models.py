"""A model's commands: chat, and its life cycle."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from paddock.cli.options import Id, Json
from paddock.cli.output import print_json, say

if TYPE_CHECKING:
    from domain.arena.records import Model, ModelStatus

app = typer.Typer()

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
    from paddock.cli.chatting import request_for, when_free
    from services import work
    from services.arena import replies
    from services.platform import Platform

    setting = {"bot_name": bot_name, "user_name": user_name, "memory": memory, "prompt": prompt}
    model, said = replies.deployed_model(platform := Platform(create=False), model_id), list[str]()
    with work.present(platform):
        for line in _typed(user_name) if message is None else [message]:
            request = request_for(setting, [*said, line])
            reply = when_free(platform, [model], lambda: replies.chat(platform, model_id, request))  # noqa: B023
            said += [line, reply.model_output]
            if json:
                print_json(reply)
            else:
                say(f"{bot_name}: {reply.model_output}" if message is None else reply.model_output)
            sys.stdout.flush()


@app.command()
def deactivate(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Take a model out of chat and battles."""
    change_status(model_id, "inactive", reason or "It was deactivated on request.", json)


@app.command()
def redeploy(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Deploy a model again. It keeps its rating."""
    change_status(model_id, "pending", reason or "Its redeployment was requested.", json)


@app.command()
def teardown(model_id: Id, reason: Reason = None, json: Json = False) -> None:
    """Free a model's engine, unless another shares it."""
    change_status(model_id, "torndown", reason or "It was torn down on request.", json)


@app.command()
def resubmit(model_id: Id, json: Json = False) -> None:
    """Enter a model's settings again, as its next version."""
    from services.arena import submissions
    from services.platform import Platform

    _print_change(submissions.resubmit(Platform(create=False), model_id), json)


def change_status(model_id: str, status: "ModelStatus", reason: str, json: bool) -> None:
    from domain.text import printable
    from services import work
    from services.arena.life_cycle import request_status
    from services.platform import Platform

    model = request_status(platform := Platform(create=False), model_id, status, printable(reason))
    work.reap_if_idle(platform)
    _print_change(model, json)


def _print_change(model: "Model", json: bool) -> None:
    if json:
        print_json(model.model_dump(include={"id", "status", "reason"}))
    else:
        say(
            f"{model.id} is {model.status}."
            + " `paddock up` or `paddock run` deploys it." * (model.status == "pending")
        )


def _typed(name: str) -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print(f"{name}: ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
