"""When a model is surely below the arena's cut, however often that is asked.

An ordinary interval is wrong 2.5% of the time at one look, and sooner or later if it is looked at for ever. The bound
here is Robbins's normal-mixture confidence sequence, which covers all looks at once.
"""

import math

from paddock.domain.arena.figures import Z_95

# The promise is 2.5%. The rest is margin, as a rating is only about normal and its error is itself an estimate.
_LIFETIME_ERROR = 0.02
# The bound is tightest at about ten times this many battles, and widens very slowly after.
_MIXTURE_BATTLES = 20


def upper_bound(rating: float, rating_high: float, num_battles: int) -> float:
    """A bound on the rating that holds at every look. `rating_high` is the end of the ordinary 95% interval."""
    if num_battles <= 0:
        return math.inf
    error = (rating_high - rating) / Z_95
    growth = 1 + num_battles / _MIXTURE_BATTLES
    reach = (1 + _MIXTURE_BATTLES / num_battles) * math.log(growth / (2 * _LIFETIME_ERROR) ** 2)
    return rating + error * math.sqrt(reach)


def below_cut(rating: float, rating_high: float, num_battles: int, *, cut: float, min_battles: int) -> str | None:
    """The reason to deactivate the model, if there is one."""
    bound = upper_bound(rating, rating_high, num_battles)
    if num_battles >= min_battles and bound < cut:
        # Rounded down, so that it never reads as equal to the cut.
        shown = math.floor(bound * 10) / 10
        return (
            f"After {num_battles:,} battles its rating is {rating:.1f} and at most {shown}, below the cut of {cut:g}."
        )
    return None
