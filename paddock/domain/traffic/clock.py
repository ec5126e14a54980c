"""A workload's times, in seconds. Their unit is never guessed."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from paddock.domain.traffic.formats import TIME_UNITS, Format, TimeUnit

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SPELLED = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# 2015 to 2039. A wider span would take more clocks that count from a machine's start for Unix times.
_EARLIEST_S, _LATEST_S = 1.42e9, 2.2e9


class Clock:
    """A column's `first` time settles how all are read, and `note` says so. It is None for dates, given in seconds."""

    def __init__(self, column: str, first: float | None, stated: TimeUnit | None, format_: Format | None) -> None:
        self.has_dates, self._first = first is None, first
        self._rule: Literal["any", "unix", "whole", "first"] = "any"
        named = next((unit for unit in TIME_UNITS if column.lower().endswith(f"_{unit}")), None)
        unix = next((unit for unit in TIME_UNITS if _EARLIEST_S < (first or 0) / _PER_SECOND[unit] < _LATEST_S), None)
        if first is None:
            self.per_second, self.note = 1.0, f"{column} is read as dates and times."
            return
        if unit := stated or named:
            why = "as stated." if stated else "as its name says."
        elif unit := unix:
            self._rule, why = "unix", "since 1970."
        elif format_:
            self._rule, unit = "whole" if format_.whole else "any", format_.time_unit
            why = f"as {format_.name} has it. --time-unit names another unit."
        else:
            self._rule, self.per_second, self.note = "first", 1, ""
            return
        self.per_second, self.note = _PER_SECOND[unit], f"{column} is read in {_SPELLED[unit]}, {why}"

    def in_doubt(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which times show that the unit is not known. Times that are all the same need none."""
        if self._rule == "unix":
            return (times / self.per_second <= _EARLIEST_S) | (times / self.per_second >= _LATEST_S)
        if self._rule == "whole":
            return np.not_equal(times % 1, 0)
        return np.asarray(times != self._first) if self._rule == "first" else np.zeros(len(times), bool)
