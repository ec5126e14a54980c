"""Solves a large fit's equations by conjugate gradients, with a coarse copy of the graph as the preconditioner.

A direct method fills its memory where models meet at random. Plain conjugate gradients take thousands of steps where
models meet only those of their own time, since a correction then has to travel along the whole chain.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from paddock.domain.arena.rating_tally import Floats, Ints

_MOST_CLUSTERS = 1500
_MOST_STEPS = 2000


class SparseSolver:
    """`matrix` is positive definite. Its first `size` rows are a graph's, and the few others may be full."""

    def __init__(self, matrix: csr_array, size: int) -> None:
        cluster, linked = _clusters(matrix[:size, :size])
        effects = cluster.max() + 1 + np.arange(matrix.shape[0] - size)
        self._matrix, self._diagonal = matrix, matrix.diagonal()[:, None]
        self._cluster, self._linked = np.append(cluster, effects), np.append(linked, effects)
        self._sums = membership(self._cluster)
        coarse = self._sums @ matrix @ self._sums.T
        self._coarse_diagonal = coarse.diagonal()[:, None]
        dense = coarse[self._linked][:, self._linked].toarray()
        self._factor = cho_factor(dense + np.diag(dense.diagonal() * 1e-10), check_finite=False)

    def solve(self, right: Floats, tolerance: float = 1e-6) -> Floats:
        """Solves for a vector, or for all the columns of a matrix at once, which SciPy's `cg` cannot."""
        residual = right.reshape(len(right), -1).copy()
        solution, direction = np.zeros_like(residual), self._roughly(residual)
        left = first = _dots(residual, direction)
        for _ in range(_MOST_STEPS):
            if (left <= tolerance**2 * first).all():
                break
            image = self._matrix @ direction
            reach = left / np.maximum(_dots(direction, image), 1e-300)
            solution += direction * reach
            image *= reach
            residual -= image
            guess = self._roughly(residual)
            left, before = _dots(residual, guess), left
            direction *= left / np.maximum(before, 1e-300)
            direction += guess
        return solution.reshape(right.shape)

    def _roughly(self, residual: Floats) -> Floats:
        summed = self._sums @ residual
        coarse = summed / self._coarse_diagonal
        coarse[self._linked] = cho_solve(self._factor, summed[self._linked], check_finite=False)
        guess: Floats = coarse[self._cluster]
        guess += residual / self._diagonal
        return guess


def membership(label: Ints) -> csr_array:
    """The matrix that sums the rows of each label."""
    return csr_array((np.ones(len(label)), (label, np.arange(len(label)))))


def _clusters(matrix: csr_array) -> tuple[Ints, Ints]:
    """Each model's cluster, and the clusters that have a neighbour. Each joins its closest one until few are left."""
    cluster, random = np.arange(matrix.shape[0]), np.random.default_rng(0)
    while True:
        edges, size = matrix.tocoo(), matrix.shape[0]
        one, other, weight = (each[edges.row != edges.col] for each in (edges.row, edges.col, edges.data))
        starts = np.flatnonzero(np.diff(one, prepend=-1))
        if len(starts) <= _MOST_CLUSTERS:
            return cluster, one[starts]
        # Divided by the other's weight, or a model that met everyone would swallow them. Chance settles equals.
        closeness = np.abs(weight) / matrix.diagonal()[other] * random.uniform(1, 1.5, len(one))
        closest = closeness == np.repeat(np.maximum.reduceat(closeness, starts), np.diff(starts, append=len(one)))
        joined = csr_array((np.ones(closest.sum()), (one[closest], other[closest])), shape=(size, size))
        merged = connected_components(joined, directed=False)[1]
        cluster, sums = merged[cluster], membership(merged)
        matrix = (sums @ matrix @ sums.T).tocsr()


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots
