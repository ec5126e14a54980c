"""Where a submitter's command is carried out: in the home on this machine, or at a portal."""

import os
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from paddock.cli.local_backend import LocalBackend
    from paddock.cli.remote_backend import RemoteBackend

URL, KEY = "PADDOCK_URL", "PADDOCK_KEY"


def backend(*, create: bool = False) -> "LocalBackend | RemoteBackend":
    """With `create`, a local home is made if there is none."""
    if url := os.environ.get(URL):
        from paddock.cli.remote_backend import RemoteBackend

        return RemoteBackend(url, os.environ.get(KEY))
    from paddock.cli.local_backend import LocalBackend

    return LocalBackend(create)


def allow_remote(context: typer.Context, *commands: str) -> None:
    """Any other command of the group would act on this machine, while its user thought of the portal."""
    if os.environ.get(URL) and context.invoked_subcommand not in commands:
        name = f"{context.command_path} {context.invoked_subcommand}"
        context.fail(f"`{name}` works on the operator's machine only. Leave out --url, and unset {URL}.")
