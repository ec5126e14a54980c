"""Hotkeys in files."""

import json
import os
import secrets
from pathlib import Path

from paddock.adapters.files import read_given
from paddock.domain.contest.hotkey import Hotkey, read_hotkey

MAX_KEY_BYTES = 100_000


def load_hotkey(file: Path) -> Hotkey:
    return read_hotkey(read_given(file, MAX_KEY_BYTES), str(file))


def create_hotkey(file: Path) -> Hotkey:
    """Writes a new key to a file that only its owner can read. An existing file is never replaced."""
    key = Hotkey.from_seed(seed := secrets.token_bytes(32))
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as new:
        json.dump({"secretSeed": f"0x{seed.hex()}", "ss58Address": key.address}, new)
    return key
