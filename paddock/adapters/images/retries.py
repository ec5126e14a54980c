"""Trying again when a registry is busy or out of reach."""

import random
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import sleep
from typing import TypeVar

from paddock.domain.errors import PlatformFault

_T = TypeVar("_T")

_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 120


class Transient(PlatformFault):
    """A fault that is worth a retry. `retry_after` is the Retry-After header: seconds or a date."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.wait_s = _seconds(retry_after)


def patiently(action: Callable[[], _T], attempts: int = 6) -> _T:
    for attempt in range(attempts - 1):
        try:
            return action()
        except Transient as fault:
            if fault.wait_s > _LONGEST_PAUSE_S:
                raise PlatformFault(f"{fault} It asks for a pause of {fault.wait_s:.0f} s.") from None
            sleep(max(fault.wait_s, _FIRST_PAUSE_S * 2**attempt * random.uniform(1, 1.5)))
    return action()


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0
