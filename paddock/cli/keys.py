"""`paddock keys`."""

import logging
from typing import Annotated, Literal

import typer

from paddock.cli.backend import open_platform
from paddock.cli.options import Id, Json
from paddock.cli.output import print_json, print_table, report, say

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

    key, secret = issue_key(open_platform(), name, role)
    if not json:
        log.info("This is the %s key of %s, with the id %s. It is not shown again", role, key.name, key.id)
    report(json, {**dict(key), "key": secret}, secret)


@app.command()
def invite(
    role: Annotated[Literal["submitter", "app"], typer.Option(help="An app's key is a voter's too.")] = "submitter",
    uses: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many people it admits.")] = 20,
    days: Annotated[int, typer.Option(min=1, max=3650, metavar="N", help="How long it holds.")] = 14,
    json: Json = False,
) -> None:
    """Make a link at which people choose a name, and get their own key."""
    from paddock.services import keys

    invitation, secret = keys.invite(platform := open_platform(), role, uses, days)
    hosts = platform.home.settings().portal.hosts
    link = f"{f'https://{hosts[0]}' if hosts else 'http://127.0.0.1:8000'}/join/{secret}"
    if not json:
        log.info("This is the invitation %s. If the portal has another address, put that before /join", invitation.id)
    report(json, {**dict(invitation), "link": link}, link)


@app.command("list")
def list_(json: Json = False) -> None:
    """List the keys, and the open invitations, without their secrets."""
    from paddock.services.keys import list_invitations, list_keys

    found = list_keys(platform := open_platform(create=False))
    if json:
        print_json(found)
    else:
        print_table(["id", "name", "role", "issued_at", "revoked_at"], [[*dict(key).values()] for key in found])
        if invitations := list_invitations(platform):
            say("")
            print_table(["invitation", "role", "uses_left", "expires_at"], [[*dict(i).values()] for i in invitations])


@app.command()
def revoke(key_id: Id, json: Json = False) -> None:
    """End a key or an invitation at once. Its submissions, votes and keys stay."""
    from paddock.services.keys import end_invitation, list_invitations, revoke_key

    platform = open_platform(create=False)
    if invitation := next((each for each in list_invitations(platform) if each.id == key_id), None):
        end_invitation(platform, invitation)
        return report(json, invitation.but(uses_left=0), f"The invitation {key_id} admits nobody more.")
    key = revoke_key(platform, key_id)
    return report(json, key, f"The key {key.id} of {key.name} is revoked.")
