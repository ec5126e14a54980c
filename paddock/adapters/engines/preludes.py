"""What may run inside an engine's sandbox or pod before the engine does. Each then gives way to `command`."""

from collections.abc import Sequence
from pathlib import Path

BLOCKED = "The probe could not connect:"
_PROBE = f"""import os, socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 3).close()
except OSError as error:
    print("{BLOCKED}", error, flush=True)
os.execvp(sys.argv[3], sys.argv[3:])
"""


def probing(command: Sequence[str], listener: tuple[str, int] | None) -> list[str]:
    """Tries once to connect to the listener, if there is one. `command` starts with a Python."""
    return [command[0], "-c", _PROBE, listener[0], str(listener[1]), *command] if listener else list(command)


def unpacking(command: Sequence[str], archive: Path, cache: Path) -> list[str]:
    return _filling('tar -xf "$0" -C "$1"', archive, cache, command)


def copying(command: Sequence[str], folder: Path, cache: Path) -> list[str]:
    return _filling('cp -R --preserve=timestamps "$0"/. "$1"', folder, cache, command)


def _filling(how: str, source: Path, cache: Path, command: Sequence[str]) -> list[str]:
    """Half a cache could break the engine, so after a failure it starts with none."""
    script = f'mkdir -p "$1"; {how} || find "$1" -mindepth 1 -delete; shift; exec "$@"'
    return ["/bin/sh", "-c", script, str(source), str(cache), *command]
