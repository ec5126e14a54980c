"""Where state lives, and the operator's settings."""

import logging
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from paddock.adapters.files import write_whole
from paddock.adapters.gpus import has_gpus
from paddock.adapters.settings import Settings
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.settings_file import read_toml, validate
from paddock.domain.text import decode

log = logging.getLogger("paddock")

SETTINGS, LEDGER = "PADDOCK_SETTINGS", "ledger.sqlite"
# A refusal quotes the value, and a URL may be refused for the password in it.
_PASSWORD = re.compile(r"(:(?!//)(?=\S*@)|password=)(?:\S*(?=@)|[^\s&']*)")


@dataclass(frozen=True)
class Home:
    """Paddock's folders. `root` holds all state. `cache` holds what can be rebuilt, and homes may share it.

    `settings_from` replaces `paddock.toml` in the root, for a worker whose root starts empty.
    """

    root: Path
    cache: Path
    settings_from: Path | None = None

    @classmethod
    def from_environment(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        root = root or os.environ.get("PADDOCK_HOME") or ".paddock"
        cache = os.environ.get("PADDOCK_CACHE") or platformdirs.user_cache_dir("paddock")
        # A mounted ConfigMap is a link whose target changes, so this one is not resolved.
        named = Path(os.environ[SETTINGS]).expanduser().absolute() if os.environ.get(SETTINGS) else None
        return cls(Path(root).expanduser().resolve(), Path(cache).expanduser().resolve(), named)

    def environment(self) -> dict[str, str]:
        """The variables with which a child process finds the same home from any folder."""
        return {
            "PADDOCK_HOME": str(self.root),
            "PADDOCK_CACHE": str(self.cache),
            SETTINGS: str(self.settings_from or ""),
        }

    def make_private(self) -> None:
        """Creates the root, and closes it and the cache to other users. Both hold private patches and weights."""
        _close(self.root)
        # A command that needs the cache says so if it cannot be made. One that another user owns is theirs to close.
        with suppress(OSError, Refused):
            _close(self.cache)

    @property
    def settings_file(self) -> Path:
        return self.settings_from or self.root / "paddock.toml"

    def settings(self) -> Settings:
        file = self.settings_file
        if self.root.is_dir() and not os.access(self.root, os.X_OK):
            raise Refused(
                f"The home {self.root} is private to its owner, who can share its tables with "
                "`paddock warehouse sync FOLDER`."
            )
        if self.settings_from and not file.is_file():
            raise PlatformFault(f"{SETTINGS} names {file}, which is not a file.")
        try:
            given = read_toml(file.read_bytes(), str(file)) if file.exists() else {}
            return validate(Settings, {"profile": "cuda", **given} if self._is_for_gpus(given) else given, str(file))
        except Refused as refusal:
            # The mistake is the operator's, whoever's request ran into it.
            raise PlatformFault(_PASSWORD.sub(r"\1...", str(refusal))) from None

    def keep_its_profile(self) -> None:
        """Before a new home gets its ledger. From then on it has that profile, whatever becomes of the machine."""
        text = decode(file.read_bytes(), str(file)) if (file := self.settings_file).exists() else ""
        if self._is_for_gpus(read_toml(text.encode(), str(file))):
            write_whole(file, f'profile = "cuda"\n{text}'.encode())
            log.info('This machine has GPUs, so the new home uses them. For its CPU, set profile = "cpu" in %s', file)

    def _is_for_gpus(self, given: dict[str, Any]) -> bool:
        is_new = not (self.settings_from or (self.root / LEDGER).exists() or {"profile", "ledger", "s3"} & given.keys())
        return is_new and has_gpus()


def _close(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (mode := folder.stat().st_mode) & stat.S_ISVTX:
        raise Refused(f"{folder} is for all users, and a home is private. Set PADDOCK_HOME to a folder inside it.")
    try:
        if mode & 0o077:
            folder.chmod(stat.S_IMODE(mode) & ~0o077)
    except OSError as error:
        # A mounted volume may belong to root and be given to a group. Read-only, it gains no further secret.
        if mode & 0o007 and os.access(folder, os.W_OK):
            raise Refused(
                f"Every user can read {folder}, and that cannot be changed: {error.strerror}. "
                "Have its owner run `chmod o-rwx` on it, or set PADDOCK_HOME to a folder inside it."
            ) from None
