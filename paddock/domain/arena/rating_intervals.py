"""Sandwich standard errors that stay honest where the battles are few or all alike."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotri

from paddock.domain.arena.bradley_terry import Fit, Information, chances, log_odds
from paddock.domain.arena.rating_graph import Graph
from paddock.domain.arena.rating_tally import Floats, Ints, Tally

_MODELS_AT_ONCE = 512


def standard_errors(fit: Fit, graph: Graph, references: Sequence[Ints]) -> Floats:
    """The standard error of each strength less the mean of its group's reference set, in log-odds.

    The observed variance of the score is right for ties, but is 0 after one battle, nothing but ties, or no upset.
    So a share of each pair's battles counts at the variance that the model expects instead. The share is the
    variance of the pair's log-odds, which comes to four battles of an even match, and is all of them between blocks.
    A share taken from each model's own count would miss two busy sets of models that met only once.
    """
    inverse = _inverse_hessian(fit, graph)
    # A quadratic form needs only one triangle, with its diagonal halved, and that is half the work.
    triangle = _score_variance(fit, graph, inverse)
    np.fill_diagonal(triangle, triangle.diagonal() / 2)
    influence = inverse[:-1]
    centres = np.array([influence[members].mean(axis=0) for members in references])
    variance = np.empty(len(influence))
    for start in range(0, len(influence), _MODELS_AT_ONCE):
        models = slice(start, start + _MODELS_AT_ONCE)
        contrast = influence[models] - centres[graph.group[models]]
        variance[models] = (dtrmm(2.0, triangle, contrast.T, lower=True).T * contrast).sum(axis=1)
    return np.sqrt(variance)


def _inverse_hessian(fit: Fit, graph: Graph) -> Floats:
    hessian = Information(fit.rows.size, fit.parameters, fit.length_ties)
    for _, part in fit.rows.chunks():
        chance_a, chance_b = chances(log_odds(part, fit.parameters))
        hessian.add(part, part.battles * chance_a * chance_b)
    factor, _ = cho_factor(hessian.finish(graph.group), lower=True, overwrite_a=True, check_finite=False)
    inverse: Floats = dpotri(factor, lower=True, overwrite_c=True)[0].T
    # LAPACK fills one triangle only.
    for row in range(1, len(inverse)):
        inverse[row, :row] = inverse[:row, row]
    return inverse


def _score_variance(fit: Fit, graph: Graph, inverse: Floats) -> Floats:
    variance = Information(fit.rows.size, fit.parameters, fit.length_ties)
    for _, part in fit.rows.chunks():
        chance_a, chance_b = chances(log_odds(part, fit.parameters))
        observed = part.wins_a * chance_b**2 + part.wins_b * chance_a**2 + part.ties * (chance_a - 0.5) ** 2
        doubt = np.minimum(_margin_variance(part, inverse), 1.0)
        doubt[graph.crosses(part)] = 1.0
        variance.add(part, (1 - doubt) * observed + doubt * part.battles * chance_a * chance_b)
    return variance.finish(graph.group)


def _margin_variance(rows: Tally, inverse: Floats) -> Floats:
    own, with_length = inverse.diagonal().copy(), inverse[-1]
    variance = own.take(rows.a) + own.take(rows.b) - 2 * inverse[rows.a, rows.b]
    if rows.bucket.any():
        length = rows.length
        variance += length * (2 * (with_length.take(rows.a) - with_length.take(rows.b)) + length * own[-1])
    return np.maximum(variance, 0.0)
