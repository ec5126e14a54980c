"""Turns the history of a campaign's lead into each leader's share of the rewards."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from math import log

from pydantic import Field

from paddock.domain.contest.records import LeadChange
from paddock.domain.frozen import Frozen


class Reward(Frozen):
    share: float = Field(description="Its part of all that was earned in the campaign. The shares add up to 1.")
    hours_led: float = Field(description="For how long its patches have led.")
    hours_earned: float = Field(description="Those hours, each at the rate that the decay had left.")
    rate: float = Field(description="What an hour earns it now: 1 for a new leader, and 0 unless it leads.")


def rewards(
    history: Sequence[LeadChange], earners: Mapping[str, str], until: datetime, half_life_hours: float | None
) -> dict[str, Reward]:
    """An hour in the lead earns 1, and half as much for each half-life since that patch first led.

    `earners` says who earns for each patch. One that it leaves out earns nothing.
    """
    led: dict[str, float] = {}
    earned: dict[str, float] = {}
    rates: dict[str, float] = {}
    first_led: dict[str, datetime] = {}
    history = [change for change in history if change.at <= until]
    for change, following in zip(history, [*history[1:], None], strict=False):
        if (patch := change.submission_id) is None or (earner := earners.get(patch)) is None:
            continue
        since = first_led.setdefault(patch, change.at)
        start, end = ((at - since).total_seconds() / 3600 for at in (change.at, following.at if following else until))
        gain, rate = end - start, 1.0
        if half_life_hours:
            rate = 0.5 ** (end / half_life_hours)
            gain = (0.5 ** (start / half_life_hours) - rate) * half_life_hours / log(2)
        led[earner] = led.get(earner, 0) + end - start
        earned[earner], rates[earner] = earned.get(earner, 0) + gain, 0 if following else rate
    total = sum(earned.values())
    return {
        earner: Reward(share=gain / total if total else 0, hours_led=led[earner], hours_earned=gain, rate=rates[earner])
        for earner, gain in earned.items()
    }
