"""Where a chart's marks go. A template draws them as inline SVG, which needs no script and follows the theme."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]

    @classmethod
    def over(cls, values: Iterable[float | None], least_step: float = 1e-3) -> "Axis":
        """About four round steps, which hold all the values."""
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        rough = max((high - low) / 4, least_step)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        return cls(tuple(step * at for at in range(first, max(math.ceil(high / step), first + 1) + 1)))

    def at(self, value: float, start: float = 3, end: float = 97) -> float:
        return round(start + (end - start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)


@dataclass(frozen=True)
class Chart:
    """`x_form` and `y_form` format the ticks. With `whole_x`, no tick falls between two whole numbers."""

    title: str
    x_label: str
    y_label: str
    points: Sequence[Point]
    joined: bool = True
    x_form: str = "g"
    y_form: str = "g"
    whole_x: bool = False
    from_zero: bool = True

    @property
    def x(self) -> Axis:
        return Axis.over((point.x for point in self.points), 1 if self.whole_x else 1e-3)

    @property
    def y(self) -> Axis:
        heights = [value for point in self.points for value in (point.y, *(point.interval or ()))]
        return Axis.over([*heights, *([0] if self.from_zero else [])])
