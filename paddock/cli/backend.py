"""Where a command is carried out: in the home on this machine, or at a portal."""

import os
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from paddock.cli.local_backend import LocalBackend
    from paddock.cli.remote_backend import RemoteBackend
    from paddock.services.platform import Platform

URL, KEY = "PADDOCK_URL", "PADDOCK_KEY"


def backend(*, create: bool = False) -> "LocalBackend | RemoteBackend":
    """The portal if a URL is set, or else the local home. With `create`, a missing home is made."""
    if url := os.environ.get(URL):
        from paddock.cli.remote_backend import RemoteBackend

        return RemoteBackend(url, os.environ.get(KEY))
    from paddock.cli.local_backend import LocalBackend

    return LocalBackend(create)


def open_platform(*, create: bool = True) -> "Platform":
    """The local home, whose code is imported only now."""
    from paddock.services.platform import Platform

    return Platform(create=create)


def allow_remote(context: typer.Context, *commands: str) -> None:
    """With a portal's URL set, refuses the group's other commands, which would act on this machine."""
    if os.environ.get(URL) and context.invoked_subcommand not in commands:
        name = f"{context.command_path} {context.invoked_subcommand}"
        context.fail(f"`{name}` works on the operator's machine only. Leave out --url, and unset {URL}.")
