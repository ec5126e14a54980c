"""Sandwich standard errors that stay honest where the battles are few or all alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np
from scipy.linalg import cho_factor
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotri
from scipy.sparse import csc_array

from paddock.domain.arena.bradley_terry import Fit, chances, log_odds
from paddock.domain.arena.rating_graph import Graph
from paddock.domain.arena.rating_information import Information, SparseSolver, membership
from paddock.domain.arena.rating_tally import Chunks, Floats, Ints, Tally

_MODELS_AT_ONCE = 512
_ROWS_IN_A_DRAW = 1 << 17
_DIRECTIONS, _DRAWS = 32, 64

Weighted = tuple[Tally, Floats]


def standard_errors(fit: Fit, graph: Graph, references: Sequence[Ints]) -> Floats:
    """The standard error of each strength less the mean of its group's reference set, in log-odds.

    The observed variance of the score is right for ties, but is 0 after one battle, nothing but ties, or no upset.
    So a share of each pair's battles counts at the variance that the model expects instead. The share is the
    variance of the pair's log-odds, which comes to four battles of an even match, and is all of them between blocks.
    A share taken from each model's own count would miss two busy sets of models that met only once.
    """
    hessian = _summed(fit, partial(_expected, fit))
    return np.sqrt((_exact if hessian.is_dense else _estimated)(fit, graph, references, hessian))


def _exact(fit: Fit, graph: Graph, references: Sequence[Ints], hessian: Information) -> Floats:
    factor, _ = cho_factor(hessian.finish(graph.group), lower=True, overwrite_a=True, check_finite=False)
    inverse: Floats = dpotri(factor, lower=True, overwrite_c=True)[0].T
    # LAPACK fills one triangle only.
    for row in range(1, len(inverse)):
        inverse[row, :row] = inverse[:row, row]
    # A quadratic form needs only one triangle, with its diagonal halved, and that is half the work.
    doubt = partial(_margin_variance, inverse)
    triangle = _summed(fit, partial(_observed, fit, graph, doubt=doubt)).finish()
    np.fill_diagonal(triangle, triangle.diagonal() / 2)
    influence = inverse[: fit.rows.size]
    centres = np.array([influence[members].mean(axis=0) for members in references])
    variance = np.empty(len(influence))
    for start in range(0, len(influence), _MODELS_AT_ONCE):
        models = slice(start, start + _MODELS_AT_ONCE)
        contrast = influence[models] - centres[graph.group[models]]
        variance[models] = (dtrmm(2.0, triangle, contrast.T, lower=True).T * contrast).sum(axis=1)
    return variance


def _estimated(fit: Fit, graph: Graph, references: Sequence[Ints], hessian: Information) -> Floats:
    """The same variances without an inverse, as the sum of three parts of a rating's error.

    The part from a model's own battles has a formula. The part along the directions in which the ratings are least
    certain is solved for. Only the rest, which is small, is taken from random draws of the score.
    """
    size, random = fit.rows.size, np.random.default_rng(0)
    # A draw is spread evenly over `size` directions, and a single one of them can be most of every rating's error.
    solve = partial(SparseSolver(hessian.sparse(graph.group), size).solve, tolerance=0.05 / np.sqrt(size))
    errors = solve(_drawn(_expected(fit, fit.rows.chunks(_ROWS_IN_A_DRAW)), hessian.prior, _DIRECTIONS, random))

    def doubt(rows: Tally) -> Floats:
        margins = errors[rows.a] - errors[rows.b]
        if (features := rows.features) is not None:
            margins += features.T @ errors[size:]
        variance: Floats = np.einsum("ij,ij->i", margins, margins) / _DIRECTIONS
        return variance

    observed = partial(_observed, fit, graph, doubt=doubt)
    variance = _summed(fit, observed).sparse()
    # One step of inverse iteration turns the drawn errors towards the least certain directions.
    weight = hessian.sparse().diagonal()[:size]
    centred = _centred(errors[:size], weight / np.bincount(graph.group, weight)[graph.group], graph)
    uncertain = solve(np.vstack([weight[:, None] * np.linalg.qr(centred)[0], np.zeros_like(errors[size:])]))
    lengths, axes = np.linalg.eigh(uncertain.T @ (variance @ uncertain))
    directions = uncertain @ (axes / np.sqrt(np.maximum(lengths, lengths.max() * 1e-12)))
    along = variance @ directions
    drawn = _drawn(observed(fit.rows.chunks(_ROWS_IN_A_DRAW)), hessian.prior, _DRAWS, random)
    scores = np.hstack([along, (drawn - along @ (directions.T @ drawn)) / np.sqrt(_DRAWS)])

    in_mean = np.zeros(size)
    for members in references:
        in_mean[members] = 1 / len(members)
    own = (1 - in_mean) / weight
    rest = _centred(solve(scores)[:size], in_mean, graph) - own[:, None] * scores[:size]
    total: Floats = own**2 * variance.diagonal()[:size] + (rest**2).sum(axis=1)
    return total


def _centred(columns: Floats, share: Floats, graph: Graph) -> Floats:
    """Each column less its weighted mean in each group. A group's shares add up to 1."""
    centred: Floats = columns - (membership(graph.group) @ (share[:, None] * columns))[graph.group]
    return centred


def _expected(fit: Fit, chunks: Chunks) -> Iterator[Weighted]:
    for _, part in chunks:
        chance_a, chance_b = chances(log_odds(part, fit.parameters))
        yield part, part.battles * chance_a * chance_b


def _observed(fit: Fit, graph: Graph, chunks: Chunks, doubt: Callable[[Tally], Floats]) -> Iterator[Weighted]:
    for _, part in chunks:
        chance_a, chance_b = chances(log_odds(part, fit.parameters))
        observed = part.wins_a * chance_b**2 + part.wins_b * chance_a**2 + part.ties * (chance_a - 0.5) ** 2
        share = np.minimum(doubt(part), 1.0)
        share[graph.crosses(part)] = 1.0
        yield part, (1 - share) * observed + share * part.battles * chance_a * chance_b


def _summed(fit: Fit, weigh: Callable[[Chunks], Iterator[Weighted]]) -> Information:
    def share(chunks: Chunks) -> Information:
        total = Information(fit.rows.size, fit.parameters, fit.length_ties)
        for part, weight in weigh(chunks):
            total.add(part, weight)
        return total

    return reduce(Information.merge, fit.rows.on_two_cores(share))


def _drawn(parts: Iterator[Weighted], prior: Floats, count: int, random: np.random.Generator) -> Floats:
    """Random scores, one a column, whose covariance is the `Information` of the same parts."""

    def signs(rows: int) -> Floats:
        return random.integers(2, size=(rows, count), dtype=np.bool_) * 2.0 - 1

    of_models, of_effects = np.zeros(()), np.sqrt(prior)[:, None] * signs(len(prior))
    for part, weight in parts:
        root, drawn, each = np.sqrt(weight), signs(len(weight)), np.arange(len(weight) + 1)
        as_a, as_b = (csc_array((root, side, each), shape=(part.size, len(root))) for side in (part.a, part.b))
        of_models = of_models + (as_a - as_b) @ drawn
        if (features := part.features) is not None:
            of_effects += (features * root) @ drawn
    return np.vstack([of_models, of_effects])


def _margin_variance(inverse: Floats, rows: Tally) -> Floats:
    own, size = inverse.diagonal().copy(), rows.size
    variance = own.take(rows.a) + own.take(rows.b) - 2 * inverse.take(rows.a * len(inverse) + rows.b)
    if (features := rows.features) is not None:
        across = inverse[size:].take(rows.a, axis=1) - inverse[size:].take(rows.b, axis=1)
        variance += np.einsum("ij,ij->j", features, 2 * across + np.dot(inverse[size:, size:], features))
    return np.maximum(variance, 0.0)
