"""The Bradley-Terry likelihood and its maximum, in natural log-odds. A tie is half a win each.

The parameters are one strength for each model, then the length effect: a beats b with log-odds
`strength[a] - strength[b] + effect * length`. The effect stays 0 where every bucket is 0.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from paddock.domain.arena.rating_graph import Graph, length_explains_all
from paddock.domain.arena.rating_tally import Floats, Ints, Tally

_MAX_STEPS = 500
# Newton's method squares the error, so the step after one this small would be about 1e-10.
_LAST_STEP = 1e-5
_NO_GAIN = 1e-13
# The curvature changes at most e-fold while log-odds move by 1, so a Newton step this short always gains.
_SAFE_MOVE = 1.5
_LONGEST_MOVE = 8.0
# Keeps a factorisation alive when odds are so long that their weight rounds to 0. It moves no maximum.
_JITTER = 1e-12


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: Floats
    rows: Tally
    """The battles, with any virtual ties between blocks."""
    length_ties: float
    """Virtual ties between equal models at the greatest length difference."""


def fit(rows: Tally, graph: Graph, start: Floats | None = None) -> Fit:
    """Maximum likelihood within each block. Whole blocks are then placed against each other, and none is bent."""
    return _fit(rows, rows.take(~graph.crosses(rows)), graph, start, length_ties=0.0)


def fit_with_length(rows: Tally, graph: Graph, start: Floats) -> Fit | None:
    """As `fit`, with one length effect for all models. None if length cannot be told from strength."""
    inside = rows.take(~graph.crosses(rows))
    longer, shorter = length_explains_all(inside, 1), length_explains_all(inside, -1)
    if longer and shorter:
        return None
    return _fit(rows, inside, graph, start, length_ties=float(longer or shorter))


def log_odds(rows: Tally, parameters: Floats) -> Floats:
    margin = parameters.take(rows.a) - parameters.take(rows.b)
    return margin + parameters[-1] * rows.length if parameters[-1] else margin


def chances(margin: Floats) -> tuple[Floats, Floats]:
    """The chances that a wins and that b wins. Neither is taken from 1, which would round long odds away."""
    odds_b = np.exp(-np.clip(margin, -500, 500))
    chance_a = 1 / (1 + odds_b)
    return chance_a, odds_b * chance_a


class Information:
    """Sums `weight * outer(design, design)` over rows, as both the Hessian and the score's variance do."""

    def __init__(self, size: int, parameters: Floats, length_ties: float) -> None:
        self._matrix = np.zeros((size + 1, size + 1))
        chance_a, chance_b = chances(parameters[-1:])
        self._length = length_ties * float(chance_a[0] * chance_b[0])

    def add(self, rows: Tally, weight: Floats) -> None:
        cell = np.minimum(rows.a, rows.b, dtype=np.intp) * (rows.size + 1) + np.maximum(rows.a, rows.b)
        np.add.at(self._matrix.reshape(-1), cell, -weight)
        if rows.bucket.any():
            length = rows.length
            moment = weight * length
            self._matrix[:-1, -1] += rows.per_model(moment, -moment)
            self._length += float((moment * length).sum())

    def finish(self, label: Ints) -> Floats:
        """The lower triangle, in LAPACK's order. Battles fix only differences, so one model a label is pinned."""
        matrix = self._matrix
        degree = -matrix[:-1, :-1].sum(axis=1) - matrix[:-1, :-1].sum(axis=0)
        heaviest_first = np.argsort(-degree, kind="stable")
        pinned = heaviest_first[np.unique(label[heaviest_first], return_index=True)[1]]
        degree[pinned] += degree[pinned] + 1
        np.fill_diagonal(matrix, np.append(degree, self._length or 1.0) * (1 + _JITTER) + _JITTER)
        return matrix.T


def _fit(rows: Tally, inside: Tally, graph: Graph, start: Floats | None, length_ties: float) -> Fit:
    block = graph.block
    if start is None:
        scored = inside.per_model(inside.wins_a + inside.ties / 2, inside.wins_b + inside.ties / 2)
        conceded = inside.per_model(inside.wins_b + inside.ties / 2, inside.wins_a + inside.ties / 2)
        start = np.append(np.log((scored + 1) / (conceded + 1)), 0.0)
    parameters = _Likelihood(inside, np.zeros(len(inside.a)), length_ties).maximise(start, block)
    if inside is rows:
        return Fit(parameters, rows, length_ties)

    crossing = graph.crosses(rows)
    between = rows.take(crossing)
    margin = log_odds(between, parameters)
    blocks = int(block.max()) + 1
    links = replace(between, size=blocks, a=block[between.a], b=block[between.b], bucket=np.zeros_like(between.bucket))
    links = replace(links, ties=_virtual_ties(links, margin))
    group = graph.group[np.unique(block, return_index=True)[1]]
    parameters[:-1] += _Likelihood(links, margin, 0.0).maximise(np.zeros(blocks + 1), group)[block]
    ties = rows.ties.copy()
    ties[crossing] = links.ties
    return Fit(parameters, replace(rows, ties=ties), length_ties)


def _virtual_ties(links: Tally, margin: Floats) -> Floats:
    """One tie for each two blocks that met, put on the winner's hardest battle.

    Spread over all their battles, it would let a win over a weak model lower the winner's rating.
    """
    a_won = links.wins_a > 0
    winner, loser = np.where(a_won, links.a, links.b), np.where(a_won, links.b, links.a)
    link = np.unique(winner * links.size + loser, return_inverse=True)[1]
    ease = np.where(a_won, margin, -margin)
    least = np.full(link.max() + 1, np.inf)
    np.minimum.at(least, link, ease)
    hardest = ease <= least[link] + 1e-8
    return np.divide(hardest, np.bincount(link, hardest)[link], dtype=np.float64)


@dataclass(frozen=True, eq=False)
class _Likelihood:
    rows: Tally
    offset: Floats
    length_ties: float

    def maximise(self, start: Floats, label: Ints) -> Floats:
        parameters = start
        for _ in range(_MAX_STEPS):
            gradient, step = self._newton_step(parameters, label)
            if np.abs(step).max() < _LAST_STEP:
                return parameters + step
            parameters = parameters + self._step_size(parameters, step) * step
            if (gradient * step).sum() < _NO_GAIN:
                return parameters
        raise ArithmeticError(f"The ratings did not converge in {_MAX_STEPS} steps.")

    def _newton_step(self, parameters: Floats, label: Ints) -> tuple[Floats, Floats]:
        gradient = np.zeros_like(parameters)
        gradient[-1] = -self.length_ties * np.tanh(parameters[-1] / 2) / 2
        hessian = Information(self.rows.size, parameters, self.length_ties)
        for rows, part in self.rows.chunks():
            chance_a, chance_b = chances(log_odds(part, parameters) + self.offset[rows])
            half = part.ties / 2
            surprise = (part.wins_a + half) * chance_b - (part.wins_b + half) * chance_a
            gradient[:-1] += part.per_model(surprise, -surprise)
            if part.bucket.any():
                gradient[-1] += (surprise * part.length).sum()
            hessian.add(part, part.battles * chance_a * chance_b)
        factor = cho_factor(hessian.finish(label), lower=True, overwrite_a=True, check_finite=False)
        return gradient, cho_solve(factor, gradient, check_finite=False)

    def _step_size(self, parameters: Floats, step: Floats) -> float:
        if np.ptp(step[:-1]) + abs(step[-1]) <= _SAFE_MOVE:
            return 1.0
        move = max([abs(step[-1]), *(np.abs(log_odds(part, step)).max() for _, part in self.rows.chunks())])
        if move <= _SAFE_MOVE:
            return 1.0
        size, loss = min(1.0, _LONGEST_MOVE / float(move)), self._loss(parameters)
        while size * move > _SAFE_MOVE and self._loss(parameters + size * step) >= loss:
            size /= 2
        return size

    def _loss(self, parameters: Floats) -> float:
        loss = self.length_ties * float(np.logaddexp(parameters[-1] / 2, -parameters[-1] / 2))
        for rows, part in self.rows.chunks():
            chance_a, chance_b = chances(log_odds(part, parameters) + self.offset[rows])
            half = part.ties / 2
            loss -= float(((part.wins_a + half) * np.log(chance_a) + (part.wins_b + half) * np.log(chance_b)).sum())
        return loss
