"""Where a registry's credential comes from."""

import base64
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from paddock.adapters.images.documents import DOCKER_HUB, canonical_host
from paddock.domain.errors import PlatformFault
from paddock.domain.text import printable

_USER, _PASSWORD = "PADDOCK_REGISTRY_USER", "PADDOCK_REGISTRY_PASSWORD"
_HELPER_S = 60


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
    in_file = f"{host} to `auths` or `credHelpers` in {_docker_config()}"
    return f"Set {_USER} and {_PASSWORD}, or add {in_file}." if ours else f"Add {in_file}."


def _from_docker_config(host: str) -> Credential | None:
    path = _docker_config()
    try:
        config = json.loads(path.read_bytes())
        if helper := next(_of_host(config.get("credHelpers"), host), None):
            return _from_helper(helper, host)
        for entry in _of_host(config.get("auths"), host):
            if entry.get("auth"):
                user, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
                return Credential(user, password, str(path))
            if entry.get("username"):
                return Credential(entry["username"], entry["password"], str(path))
        # A config that came from a desktop may name a store which this machine lacks, and needs for no host.
        if (store := config.get("credsStore")) and shutil.which(f"docker-credential-{store}"):
            return _from_helper(store, host)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PlatformFault(f"Cannot read {path}: {error.strerror}. Mend it, or set DOCKER_CONFIG.") from None
    except (ValueError, TypeError, AttributeError, KeyError):
        raise PlatformFault(f"{path} is not a valid Docker config. Write it again with `docker login`.") from None
    return None


def _of_host(by_address: dict[str, Any] | None, host: str) -> Iterator[Any]:
    for address, value in (by_address or {}).items():
        if canonical_host(address.split("://")[-1].split("/")[0]) == host:
            yield value


def _from_helper(name: str, host: str) -> Credential | None:
    """Asks one of Docker's credential helpers, which renew passwords that expire, such as ECR's."""
    program, address = f"docker-credential-{name}", "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    try:
        done = subprocess.run([program, "get"], input=address, capture_output=True, text=True, timeout=_HELPER_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", f"it gave no answer within {_HELPER_S} s")
        raise PlatformFault(f"{program} cannot be run: {cause}. Install it, or mend {_docker_config()}.") from None
    if done.returncode:
        if "credentials not found" in done.stdout:
            return None
        raise PlatformFault(f"{program} failed for {host}: {printable((done.stdout + done.stderr).strip()[:300])}")
    try:
        user, secret = itemgetter("Username", "Secret")(json.loads(done.stdout))
    except (ValueError, LookupError, TypeError):
        raise PlatformFault(f"{program} gave no Username and Secret for {host}. Check that it is a helper.") from None
    if user == "<token>":
        raise PlatformFault(
            f"{program} gives an identity token, which Paddock cannot use. Set {_USER} and {_PASSWORD}."
        )
    return Credential(user, secret, program) if secret else None


def _docker_config() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker", "config.json").expanduser()
