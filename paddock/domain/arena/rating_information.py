"""A fit's matrices and their solvers. They are dense where that gives exact intervals quickly, and sparse above."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from paddock.domain.arena.rating_tally import Floats, Ints, Tally

MOST_DENSE_MODELS = 2000
# Keeps a factorisation alive when odds are so long that their weight rounds to 0. It moves no maximum.
_JITTER = 1e-12
_MOST_CLUSTERS = 1500
_MOST_STEPS = 2000


class Information:
    """Sums `weight * outer(design, design)` over rows, as both the Hessian and the score's variance do."""

    def __init__(self, size: int, parameters: Floats, length_ties: float) -> None:
        self.is_dense, self._size, effects = size <= MOST_DENSE_MODELS, size, parameters[size:]
        self._matrix = np.zeros((len(parameters),) * 2 if self.is_dense else (0, 0))
        self._pairs: list[tuple[Floats, Ints, Ints]] = [(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        self._across = np.zeros((size, len(effects)))
        self.prior: Floats = length_ties * expit(effects) * expit(-effects)
        self._effects = np.diag(self.prior)

    def add(self, rows: Tally, weight: Floats) -> None:
        if self.is_dense:
            cell = np.minimum(rows.a, rows.b, dtype=np.intp) * len(self._matrix) + np.maximum(rows.a, rows.b)
            np.add.at(self._matrix.reshape(-1), cell, -weight)
        else:
            self._pairs.append((weight, rows.a.astype(np.int32), rows.b.astype(np.int32)))
        if (features := rows.features) is not None:
            moments = features * weight
            self._effects += moments @ features.T
            for effect, moment in enumerate(moments):
                self._across[:, effect] += rows.net(moment)

    def merge(self, other: Self) -> Self:
        """Adds the rows of another with the same parameters. The virtual ties count once."""
        self._matrix += other._matrix
        self._pairs += other._pairs
        self._across += other._across
        self._effects += other._effects - np.diag(other.prior)
        return self

    def finish(self, label: Ints | None = None) -> Floats:
        """The lower triangle of a dense one, in LAPACK's order. Without labels, no model is pinned."""
        matrix, size = self._matrix, self._size
        degree = -matrix[:size, :size].sum(axis=1) - matrix[:size, :size].sum(axis=0)
        matrix[:size, size:], matrix[size:, size:] = self._across, np.triu(self._effects)
        np.fill_diagonal(matrix, self._diagonal(degree, label))
        return matrix.T

    def sparse(self, label: Ints | None = None) -> csr_array:
        """The whole of a sparse one."""
        weight, a, b = map(np.concatenate, zip(*self._pairs, strict=True))
        met = csr_array((weight, (a, b)), shape=(self._size,) * 2)
        met += met.T
        among_effects = csr_array(self._effects - np.diag(self._effects.diagonal()))
        others = block_array(
            [[-met, csr_array(self._across)], [csr_array(self._across.T), among_effects]], format="csr"
        )
        return others + diags_array(self._diagonal(met.sum(axis=1), label), format="csr")

    def solver(self, label: Ints) -> Callable[[Floats], Floats]:
        if not self.is_dense:
            return SparseSolver(self.sparse(label), self._size).solve
        factor = cho_factor(self.finish(label), lower=True, overwrite_a=True, check_finite=False)
        return partial(cho_solve, factor, check_finite=False)

    def _diagonal(self, degree: Floats, label: Ints | None) -> Floats:
        """Battles fix only differences, so one model of each label is pinned. So is an effect that no battle has."""
        own = self._effects.diagonal()
        if label is not None:
            heaviest_first = np.argsort(-degree, kind="stable")
            pinned = heaviest_first[np.unique(label[heaviest_first], return_index=True)[1]]
            degree[pinned] += degree[pinned] + 1
            own = np.where(own, own, 1.0)
        return np.append(degree, own) * (1 + _JITTER) + _JITTER


class SparseSolver:
    """Conjugate gradients, with a coarse copy of the graph as the preconditioner.

    A direct method fills its memory where models meet at random. Plain conjugate gradients take thousands of steps
    where models meet only those of their own time, since a correction then has to travel along the whole chain.
    `matrix` is positive definite. Its first `size` rows are a graph's, and the few others may be full.
    """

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
