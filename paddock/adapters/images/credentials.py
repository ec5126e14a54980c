"""Where a registry's credential comes from."""

import base64
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from paddock.adapters.images.references import canonical_host
from paddock.domain.errors import PlatformFault

_USER, _PASSWORD = "PADDOCK_REGISTRY_USER", "PADDOCK_REGISTRY_PASSWORD"


@dataclass(frozen=True)
class Credential:
    user: str = field(repr=False)
    password: str = field(repr=False)
    origin: str

    @property
    def encoded(self) -> str:
        return base64.b64encode(f"{self.user}:{self.password}".encode(errors="surrogateescape")).decode()


def find_credential(host: str, ours: bool) -> Credential | None:
    """The credential for a host. It is read at each use, since a mounted secret can be replaced at any time."""
    user, password = os.environ.get(_USER), os.environ.get(_PASSWORD)
    if not ours or not (user or password):
        return _from_docker_config(host)
    if not (user and password):
        raise PlatformFault(f"Only one of {_USER} and {_PASSWORD} is set. Set both, or neither.")
    return Credential(user, password, f"{_USER} and {_PASSWORD}")


def how_to_give_credential(host: str, ours: bool) -> str:
    in_file = f"{host} to `auths` in {_docker_config()}"
    return f"Set {_USER} and {_PASSWORD}, or add {in_file}." if ours else f"Add {in_file}."


def _from_docker_config(host: str) -> Credential | None:
    path = _docker_config()
    try:
        for address, entry in (json.loads(path.read_bytes()).get("auths") or {}).items():
            if canonical_host(address.split("://")[-1].split("/")[0]) != host:
                continue
            if entry.get("auth"):
                user, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
                return Credential(user, password, str(path))
            if entry.get("username"):
                return Credential(entry["username"], entry["password"], str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PlatformFault(f"Cannot read {path}: {error.strerror}. Mend it, or set DOCKER_CONFIG.") from None
    except (ValueError, TypeError, AttributeError, KeyError):
        raise PlatformFault(f"{path} is not a valid Docker config. Write it again with `docker login`.") from None
    return None


def _docker_config() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker", "config.json").expanduser()
