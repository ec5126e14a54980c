"""Where state lives, and the operator's settings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from paddock.adapters.settings import Settings
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.settings_file import read_toml, validate

SETTINGS = "PADDOCK_SETTINGS"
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

    @property
    def settings_file(self) -> Path:
        return self.settings_from or self.root / "paddock.toml"

    def settings(self) -> Settings:
        file = self.settings_file
        if self.settings_from and not file.is_file():
            raise PlatformFault(f"{SETTINGS} names {file}, which is not a file.")
        try:
            return (
                validate(Settings, read_toml(file.read_bytes(), str(file)), str(file)) if file.exists() else Settings()
            )
        except Refused as refusal:
            # The mistake is the operator's, whoever's request ran into it.
            raise PlatformFault(_PASSWORD.sub(r"\1...", str(refusal))) from None
