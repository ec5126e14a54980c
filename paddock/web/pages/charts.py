"""Where a chart's marks go. A template draws them as inline SVG, which needs no script and follows the theme."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

_LETTER, _LINE, _LONGEST_NAME = 6.2, 12, 20


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    interval: tuple[float, float] | None = None
    series: str = ""


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]

    @classmethod
    def over(cls, values: Iterable[float | None], least_step: float = 1e-3) -> "Axis":
        """An axis of about four round steps that holds all the values."""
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
    """A chart of points. `y_form` formats the y ticks. With `whole_x`, the x ticks are whole numbers."""

    ACROSS: ClassVar = (66, 354)
    DOWN: ClassVar = (196, 12)

    title: str
    x_label: str
    y_label: str
    points: Sequence[Point]
    joined: bool = True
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

    def names(self) -> list[tuple[float, float, str]]:
        """Where the label of a point that stands alone starts: beside it, a line lower, or nowhere if crowded."""
        x, y, placed = self.x, self.y, list[tuple[float, float, str]]()
        dots = [(x.at(point.x, *self.ACROSS), y.at(point.y, *self.DOWN)) for point in self.points]
        taken = [(at - 4, at + 4, top) for at, top in dots]
        for point, (at, level) in zip(() if self.joined else self.points, dots, strict=False):
            width = _LETTER * len(text := point.label[:_LONGEST_NAME])
            for top, left in product((level, level + _LINE), (at + 8, at - 8 - width)):
                hits = any(
                    start < left + width and left < end and abs(top - other) < _LINE for start, end, other in taken
                )
                if not hits and self.ACROSS[0] - 10 < left < self.ACROSS[1] + 20 - width:
                    taken.append((left, left + width, top))
                    placed.append((left, top, text))
                    break
        return placed
