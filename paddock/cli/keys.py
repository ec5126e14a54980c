"""`paddock keys`."""

import logging
from typing import Annotated, Literal

import typer

from paddock.cli.options import Id, Json
from paddock.cli.output import print_json, print_table, report

app = typer.Typer(help="Issue and revoke the portal's keys.", no_args_is_help=True)
log = logging.getLogger("paddock")
Role = Literal["submitter", "app", "operator"]


@app.command()
def issue(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who it is for. It owns the submissions of this name.")],
    role: Annotated[Role, typer.Option(help="A submitter submits and chats. An app chats and votes.")] = "submitter",
    json: Json = False,
) -> None:
    """Make a key. It is shown once, and stored only as a hash."""
    from paddock.services.keys import issue_key
    from paddock.services.platform import Platform

    key, secret = issue_key(Platform(), name, role)
    if not json:
        log.info("This is the %s key of %s, with the id %s. It is not shown again", role, key.name, key.id)
    report(json, {**dict(key), "key": secret}, secret)


@app.command("list")
def list_(json: Json = False) -> None:
    """List the keys, without their secrets."""
    from paddock.services.keys import list_keys
    from paddock.services.platform import Platform

    found = list_keys(Platform(create=False))
    if json:
        print_json(found)
    else:
        print_table(["id", "name", "role", "issued_at", "revoked_at"], [[*dict(key).values()] for key in found])


@app.command()
def revoke(key_id: Id, json: Json = False) -> None:
    """End a key at once. Its submissions and votes stay."""
    from paddock.services.keys import revoke_key
    from paddock.services.platform import Platform

    key = revoke_key(Platform(create=False), key_id)
    report(json, key, f"The key {key.id} of {key.name} is revoked.")
