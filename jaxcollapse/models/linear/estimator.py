"""Ridge, and least squares of minimum norm, on rows that are scaled by √weight.

Labels are y − Xw* and fits are ŵ − w*, in coordinates where the covariates have unit covariance.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxcollapse.lanes import fold, materialise, redo, total
from jaxcollapse.linalg import Matrix, Vector, identity, inner, inverse, transpose
from jaxcollapse.parameters import Record

_MOST_INFLATION = 300
"""Normal equations are trusted while no weight's variance is over this many times its usual."""


class Estimator(Record):
    ridge: float | None
    penalty: Any
    """The norm that is penalised or minimised is ‖penalty · weights‖."""
    full_rank: bool
    """Whether every weight is determined, by the rows or by a ridge that is cheap to write out."""

    def fit(self, x: Matrix, y: Vector, truth: Vector, rank: Array | None) -> Vector:
        """By the smaller of the two sets of normal equations, or by `operator` where they fail."""
        wide = len(x) < len(truth) and not self.full_rank
        fit, inflation = (self._wide if wide else self._tall)(x, y, truth)

        def carefully(x: Array, y: Array, truth: Array, rank: Array | None) -> Array:
            matrix, offset = self.operator(x, truth, rank)
            return matrix @ y + offset

        rank = None if rank is None else jnp.broadcast_to(rank, inflation.shape)
        return redo(~(inflation < _MOST_INFLATION), fit, carefully, x, y, truth, rank)

    def with_prior(self, gram: Matrix, moment: Vector, truth: Vector) -> tuple[Matrix, Vector]:
        """The normal equations, given XᵀX and Xᵀy."""
        if self.ridge is None:
            return gram, moment
        prior = self.ridge * self.penalty[:, None] ** 2
        return gram + identity(len(gram)) * prior, moment - prior * truth

    def _tall(self, x: Matrix, y: Vector, truth: Vector) -> tuple[Vector, Array]:
        gram = inner(x, x)
        system, moment = self.with_prior(gram, total(x, y[:, None]), truth)
        return _solve(system, moment, total(_diagonal(gram)) / len(gram))

    def _wide(self, x: Matrix, y: Vector, truth: Vector) -> tuple[Vector, Array]:
        """The fit is a combination of the rows."""
        columns = materialise(transpose(x / self.penalty[:, None]))
        kernel = inner(columns, columns)
        lengths = _diagonal(kernel)
        ridge = jnp.where(lengths > 0, 0 if self.ridge is None else self.ridge, 1)
        labels = y + total(transpose(x), truth[:, None])
        shares, inflation = _solve(kernel + identity(len(x)) * ridge, labels, lengths)
        return total(x, shares[:, None]) / self.penalty[:, None] ** 2 - truth, inflation

    def operator(self, x: Array, truth: Array, rank: Any) -> tuple[Array, Array]:
        """For one seed, (M, offset) such that the fit is M · labels + offset.

        It factors X and never XᵀX, whose conditioning float32 cannot hold near T = d.
        """
        if self.full_rank:
            if self.ridge is None:
                return _left_inverse(x), jnp.zeros_like(truth)
            prior = jnp.sqrt(self.ridge) * self.penalty
            both = _left_inverse(jnp.concatenate([x, jnp.diag(prior)]))
            return both[:, : len(x)], -both[:, len(x) :] @ (prior * truth)

        penalty = self.penalty
        if self.ridge is None and rank is not None:  # Where it cannot matter, it only costs digits.
            penalty = jnp.where(rank < len(truth), penalty, 1)
        left, inverted, right = pseudo_inverse(x / penalty, rank)
        kept = 1.0 * (inverted > 0)
        if self.ridge is not None:
            kept /= 1 + self.ridge * inverted**2
        seen = right.T @ (kept * (right @ (truth * penalty))) / penalty
        offset = jnp.where((kept == 1).sum() < len(truth), seen - truth, 0)
        return (right.T * kept * inverted / penalty[:, None]) @ left.T, offset


def _diagonal(matrix: Matrix) -> Vector:
    return materialise(jnp.diagonal(matrix).T)


def _solve(system: Matrix, right: Vector, scale: Array) -> tuple[Vector, Array]:
    """The solution, and the most that the inverse's diagonal exceeds 1 / `scale` by."""
    inverted = inverse(system)
    inflation = fold(jnp.maximum, jnp.zeros_like(right[0]), jnp.abs(_diagonal(inverted)) * scale)
    return total(inverted, right[:, None]), materialise(inflation)


def _left_inverse(x: Array) -> Array:
    q, r = jnp.linalg.qr(x)
    return solve_triangular(r, q.T)


def pseudo_inverse(x: Array, rank: Any) -> tuple[Array, Array, Array]:
    """The SVD with its values inverted. Without a known rank, rounding noise marks the end."""
    left, values, right = jnp.linalg.svd(x, full_matrices=False)
    if rank is None:
        rank = (values > 100 * jnp.finfo(x.dtype).eps * values[0]).sum()
    return left, jnp.where((jnp.arange(len(values)) < rank) & (values > 0), 1 / values, 0), right
