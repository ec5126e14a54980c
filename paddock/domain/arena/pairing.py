"""Which two models battle next."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from paddock.domain.arena.figures import POINTS
from paddock.domain.errors import Refused

# No match counts as more lopsided than 9 to 1: early ratings are wild, and a model needs battles to mend its own.
_WIDEST_LOG_ODDS = math.log(9)
# Far less than one battle tells, so that models with no path between them come before all others.
_RIDGE = 1e-4
_TIE = 1e-6
# A long-running arena has far too many to invert a matrix of them all for each battle.
_MOST_DEPARTED = 200


def choose_pair(
    models: Sequence[str], met: Mapping[tuple[str, str], int], ratings: Mapping[str, float], rng: random.Random
) -> tuple[str, str]:
    """The pair with the most `p(1-p)` times the variance of its rating difference, in random order.

    `met` counts battles, those in flight too. It may name models that have left, as they still link those that remain.
    """
    candidates = sorted(set(models))
    if len(candidates) < 2:
        raise Refused(f"A battle needs two deployed models, and there are {len(candidates)}. Submit or redeploy one.")
    present, departed = set(candidates), Counter[str]()
    for pair, number in met.items():
        for name in set(pair) - present:
            departed[name] += 0 if present.isdisjoint(pair) else number
    names = candidates + sorted(name for name, _ in departed.most_common(_MOST_DEPARTED))
    index = {name: number for number, name in enumerate(names)}

    mean = fmean([ratings[name] for name in candidates if name in ratings] or [0.0])
    strength = np.array([ratings.get(name, mean) for name in names]) / POINTS
    chance = 1 / (1 + np.exp(np.clip(strength - strength[:, None], -_WIDEST_LOG_ODDS, _WIDEST_LOG_ODDS)))
    information = chance * (1 - chance)

    battles = np.zeros_like(information)
    for (one, other), number in met.items():
        if one in index and other in index:
            battles[index[one], index[other]] += number
    known = (battles + battles.T) * information
    covariance = np.linalg.inv(np.diag(known.sum(axis=1) + _RIDGE) - known)

    a, b = np.triu_indices(len(candidates), 1)
    gain = information[a, b] * (covariance[a, a] + covariance[b, b] - covariance[a, b] - covariance[b, a])
    best = rng.choice(np.flatnonzero(gain >= gain.max() * (1 - _TIE)).tolist())
    first, second = rng.sample([names[a[best]], names[b[best]]], 2)
    return first, second
