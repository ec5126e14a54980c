"""The Bradley-Terry likelihood and its maximum, in natural log-odds. A tie is half a win each.

The parameters are one strength for each model, then one effect for each feature: a beats b with log-odds
`strength[a] - strength[b] + effects @ features`. Without style, the one feature is the length bucket, and its effect
stays 0 where every bucket is 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from paddock.domain.arena.rating_graph import Graph, length_explains_all
from paddock.domain.arena.rating_information import Information
from paddock.domain.arena.rating_tally import Chunks, Floats, Ints, Tally
from paddock.domain.arena.style import FEATURES

_MAX_STEPS = 500
# A step leaves an error of about its size times its distance from where the Hessian was taken.
_ERROR = 1e-10
_SAME_HESSIAN = 0.02
_NO_GAIN = 1e-13
# The curvature changes at most e-fold while log-odds move by 1, so a Newton step this short always gains.
_SAFE_MOVE = 1.5
_LONGEST_MOVE = 8.0
# A whole tie would pull a rare feature's effect in, and move some ratings of LLMFAO by over a point.
_STYLE_TIES = 0.1


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: Floats
    rows: Tally
    """The battles, with any virtual ties between blocks."""
    length_ties: float
    """Virtual ties between equal models, at the greatest difference in each feature."""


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


def fit_with_style(rows: Tally, graph: Graph, start: Floats) -> Fit:
    """As `fit`, with an effect for each style feature. Virtual ties keep that of a rare one finite."""
    parameters = np.append(start[: rows.size], np.zeros(len(FEATURES)))
    return _fit(rows, rows.take(~graph.crosses(rows)), graph, parameters, length_ties=_STYLE_TIES)


def log_odds(rows: Tally, parameters: Floats) -> Floats:
    margin = parameters.take(rows.a) - parameters.take(rows.b)
    if (effects := parameters[rows.size :]).any() and (features := rows.features) is not None:
        margin += np.dot(effects, features)
    return margin


def chances(margin: Floats) -> tuple[Floats, Floats]:
    """The chances that a wins and that b wins. Neither is taken from 1, which would round long odds away."""
    odds_b = np.exp(-np.clip(margin, -500, 500))
    chance_a = 1 / (1 + odds_b)
    return chance_a, odds_b * chance_a


def _fit(rows: Tally, inside: Tally, graph: Graph, start: Floats | None, length_ties: float) -> Fit:
    block = graph.block
    if start is None:
        scored = inside.per_model(inside.wins_a + inside.ties / 2, inside.wins_b + inside.ties / 2)
        conceded = inside.per_model(inside.wins_b + inside.ties / 2, inside.wins_a + inside.ties / 2)
        start = np.append(np.log((scored + 1) / (conceded + 1)), 0.0)
    parameters = _Likelihood(inside, None, length_ties).maximise(start, block)
    if inside is rows:
        return Fit(parameters, rows, length_ties)

    crossing = graph.crosses(rows)
    between = rows.take(crossing)
    margin = log_odds(between, parameters)
    blocks = int(block.max()) + 1
    links = replace(between, size=blocks, a=block[between.a], b=block[between.b], bucket=np.zeros_like(between.bucket))
    links = replace(links, ties=_virtual_ties(links, margin), style=None)
    group = graph.group[np.unique(block, return_index=True)[1]]
    parameters[: rows.size] += _Likelihood(links, margin, 0.0).maximise(np.zeros(blocks + 1), group)[block]
    ties = rows.ties.astype(np.float64)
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
    offset: Floats | None
    length_ties: float

    def maximise(self, start: Floats, label: Ints) -> Floats:
        """Newton's method. Close to the maximum the Hessian hardly changes, and is not taken again."""
        parameters, moved = start, np.inf
        solve: Callable[[Floats], Floats]
        for _ in range(_MAX_STEPS):
            if moved > _SAME_HESSIAN:
                hessian = Information(self.rows.size, parameters, self.length_ties)
                gradient = self._gradient(parameters, hessian)
                solve, moved = hessian.solver(label), 0.0
            else:
                gradient = self._gradient(parameters)
            step = solve(gradient)
            moved += (longest := float(np.abs(step).max()))
            if longest * moved < _ERROR:
                return parameters + step
            parameters = parameters + self._step_size(parameters, step) * step
            if (gradient * step).sum() < _NO_GAIN:
                return parameters
        raise ArithmeticError(f"The ratings did not converge in {_MAX_STEPS} steps.")

    def _chances(self, parameters: Floats, chunks: Chunks) -> Iterator[tuple[Tally, Floats, Floats]]:
        for rows, part in chunks:
            margin = log_odds(part, parameters)
            yield part, *chances(margin if self.offset is None else margin + self.offset[rows])

    def _gradient(self, parameters: Floats, hessian: Information | None = None) -> Floats:
        """It also fills `hessian`, if one is given."""
        size = self.rows.size

        def summed(chunks: Chunks) -> tuple[Floats, Information | None]:
            gradient, own = np.zeros_like(parameters), hessian and Information(size, parameters, self.length_ties)
            for part, chance_a, chance_b in self._chances(parameters, chunks):
                half = part.ties * 0.5
                surprise = (part.wins_a + half) * chance_b - (part.wins_b + half) * chance_a
                gradient[:size] += part.net(surprise)
                if (features := part.features) is not None:
                    gradient[size:] += np.dot(features, surprise)
                if own:
                    own.add(part, part.battles * chance_a * chance_b)
            return gradient, own

        total = np.append(np.zeros(size), -self.length_ties * np.tanh(parameters[size:] / 2) / 2)
        for gradient, own in self.rows.on_two_cores(summed):
            total += gradient
            if hessian and own:
                hessian.merge(own)
        return total

    def _step_size(self, parameters: Floats, step: Floats) -> float:
        of_effects = np.abs(step[self.rows.size :])
        if np.ptp(step[: self.rows.size]) + of_effects.sum() <= _SAFE_MOVE:
            return 1.0
        move = max([of_effects.max(), *(np.abs(log_odds(part, step)).max() for _, part in self.rows.chunks())])
        if move <= _SAFE_MOVE:
            return 1.0
        size, loss = min(1.0, _LONGEST_MOVE / float(move)), self._loss(parameters)
        while size * move > _SAFE_MOVE and self._loss(parameters + size * step) >= loss:
            size /= 2
        return size

    def _loss(self, parameters: Floats) -> float:
        effects = parameters[self.rows.size :]
        loss = self.length_ties * float(np.logaddexp(effects / 2, -effects / 2).sum())
        for part, chance_a, chance_b in self._chances(parameters, self.rows.chunks()):
            half = part.ties * 0.5
            loss -= float(((part.wins_a + half) * np.log(chance_a) + (part.wins_b + half) * np.log(chance_b)).sum())
        return loss
