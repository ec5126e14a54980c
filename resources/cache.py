"""Slow steps that are done once, whichever process or home asks first."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger("paddock")


def is_done(result: Path) -> bool:
    return result.exists() and _beside(result, "done").exists()


def once(result: Path, make: Callable[[], object]) -> Path:
    """Calls `make` unless it has finished before. After an interruption it is called again, on what it left."""
    if is_done(result):
        return result
    result.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_beside(result, "lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for another process to finish %s", result)
        lock.acquire()
    try:
        if not is_done(result):
            _beside(result, "done").unlink(missing_ok=True)
            make()
            _beside(result, "done").touch()
    finally:
        lock.release()
    return result


def _beside(result: Path, suffix: str) -> Path:
    return result.with_name(f".{result.name}.{suffix}")
