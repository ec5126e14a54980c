"""Where state lives, and the operator's settings."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pydantic import Field, PositiveInt

from domain.errors import PlatformFault, Refused
from domain.frozen import Frozen
from domain.settings_file import read_toml, validate


class PortalSettings(Frozen):
    """`hosts` are the names, other than the loopback's, under which a portal on the loopback is reached."""

    hosts: tuple[str, ...] = ()
    anonymous_voting: bool = False
    requests_per_minute: PositiveInt = 600
    app_requests_per_minute: PositiveInt = 6000
    submissions_per_minute: PositiveInt = 20
    chats_at_once: PositiveInt = 16


class Settings(Frozen):
    """The content of `paddock.toml`."""

    unsandboxed_campaigns: tuple[str, ...] = ()
    arena_memory_gib: float | None = Field(default=None, gt=0)
    max_context_tokens: int = Field(default=4096, ge=128)
    warehouse_grace_s: float = Field(default=3600, ge=0)
    portal: PortalSettings = PortalSettings()


@dataclass(frozen=True)
class Home:
    """`root` holds all state. `cache` holds what can be rebuilt, and homes may share it."""

    root: Path
    cache: Path

    @classmethod
    def from_environment(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        root = root or os.environ.get("PADDOCK_HOME") or ".paddock"
        cache = os.environ.get("PADDOCK_CACHE") or platformdirs.user_cache_dir("paddock")
        return cls(Path(root).expanduser().resolve(), Path(cache).expanduser().resolve())

    def environment(self) -> dict[str, str]:
        """For a child process that is to find the same home from any folder."""
        return {"PADDOCK_HOME": str(self.root), "PADDOCK_CACHE": str(self.cache)}

    def settings(self) -> Settings:
        file = self.root / "paddock.toml"
        try:
            return (
                validate(Settings, read_toml(file.read_bytes(), str(file)), str(file)) if file.exists() else Settings()
            )
        except Refused as refusal:
            # The mistake is the operator's, whoever's request ran into it.
            raise PlatformFault(str(refusal)) from None
