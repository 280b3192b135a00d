"""A Gaussian refitted to its own samples. The truth is N(0, I).

The covariance can shrink by hundreds of orders of magnitude, at a different rate in each
direction. So batches are stated in the frame of the current fit, where that fit is N(0, I) and
every number is near 1. Only the frame and its log-determinant record the collapse.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import digamma

from jaxcollapse import theory
from jaxcollapse.distributions import chi_square, wishart_factor
from jaxcollapse.form import Form
from jaxcollapse.lanes import column, materialise, per_seed_factoring, total
from jaxcollapse.linalg import (
    Matrix,
    Vector,
    cholesky,
    identity,
    inner,
    singular_values,
    solve,
    transpose,
)
from jaxcollapse.models.base import Exact, Model
from jaxcollapse.parameters import one_of, option, real, whole
from jaxcollapse.random import Stream
from jaxcollapse.regimes import Regime


class Gaussian(Model):
    """A Gaussian with its mean and full covariance refitted every round."""

    metrics = ("mean_error", "variance_ratio", "log_det_ratio", "wasserstein")

    dim: int = option(1, whole(1, 10_000), "The dimension.")
    samples: int = option(100, whole(2, 10**9), "The number of samples in a batch.")
    unbiased: bool = option(False, one_of(False, True), "Apply Bessel's correction.")
    temperature: float = option(1.0, real(1e-3, 1e3), "Multiplies the covariance when sampling.")

    def form(self, regime: Regime, rounds: int) -> Form:
        dim, samples = self.dim, self.samples
        # New real data leave the subspace that the frame of a singular fit spans.
        if regime.needs_rows or (samples <= dim and regime.fresh_share is not None):
            return _Points(dim, samples, self.temperature, self.unbiased)
        bessel = None
        if self.unbiased:
            pooled = samples * theory.effective_batches(regime, rounds)
            bessel = np.sqrt(pooled / (pooled - 1))
        kind = _Factors if regime.newest_only else _Moments
        return kind(dim, min(dim, samples - 1), float(samples), self.temperature, bessel)

    def theory(self, regime: Regime, rounds: int) -> dict[str, Exact]:
        exact = self._replace_theory(regime.batch_sizes(rounds)) if regime.newest_only else {}
        if not self.unbiased and self.temperature == 1 and not exact:
            lost = theory.growth(regime, rounds, 1 / self.samples) / self.samples
            exact = {"mean_error": Exact(self.dim * lost), "variance_ratio": Exact(1 - lost)}
        if self.samples <= self.dim and regime.fresh_share is None:
            exact["log_det_ratio"] = Exact(-np.inf)
        return exact

    def _replace_theory(self, sizes: np.ndarray) -> dict[str, Exact]:
        """Each round multiplies the covariance by an independent Wishart matrix."""
        dim, samples = self.dim, self.samples * sizes
        freedom = samples - 1
        heat = np.append(1, np.full(len(sizes) - 1, self.temperature))
        gain = heat / (samples - self.unbiased)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            ratio = np.cumprod(gain * freedom)
            # These two combinations of E(tr Σ)² and E tr Σ² each grow by a plain factor.
            fast = np.cumprod(gain**2 * freedom * (freedom + 2)) * (dim + 2) / (3 * dim)
            slow = np.cumprod(gain**2 * freedom * (freedom - 1)) * 2 * (dim - 1) / (3 * dim)
            drift = dim * np.cumsum(np.append(1, ratio[:-1]) * heat / samples)
            distinct, where = np.unique(freedom, return_inverse=True)
            logs = sum(digamma((distinct - j) / 2) for j in range(dim))
            return {
                "mean_error": Exact(drift),
                "variance_ratio": Exact(ratio, np.sqrt(fast + slow - ratio**2)),
                "log_det_ratio": Exact(np.cumsum(np.take(logs, where) + dim * np.log(2 * gain))),
            }


class _Frame(NamedTuple):
    """Points are rows (1, x) = (1, z) · matrix for standard normal z; it is upper triangular."""

    matrix: Matrix
    log_det: Array
    step: Matrix | None = None
    """This frame as seen from the previous one."""


class _World(NamedTuple):
    first: _Frame
    offset: Array
    """The squared distance from the true mean to the subspace that a singular fit stays in."""


class _Factors(Form):
    """A batch is the triangular factor of its second moments: exact if nothing is pooled."""

    dim: int
    rank: int
    samples: float
    temperature: float
    bessel: Any

    @property
    def effort(self) -> float:
        return 10 * self.rank

    def factor(self, stream: Stream, samples: Any, freedom: Any) -> Matrix:
        """The frame fitted by maximum likelihood to `samples` standard normal points."""
        mean = stream.fork("mean").normal(1, self.rank)
        points = jnp.concatenate([mean, wishart_factor(stream, freedom, self.rank)])
        corner = jnp.zeros_like(points[:, :1]).at[0].set(1)
        return materialise(jnp.concatenate([corner, points / jnp.sqrt(samples)], axis=1))

    def world(self, stream: Stream) -> _World:
        # A singular scatter has the spectrum of a full one with its two sizes swapped.
        freedom = self.samples - 1 if self.rank == self.dim else float(self.dim)
        first = self.factor(stream, self.samples, freedom)
        outside = jnp.full((1, 1), float(self.dim - self.rank))
        offset = chi_square(stream.fork("offset"), outside)[0] / self.samples
        return _World(_Frame(first, _log_det(first)), offset)

    def noise(self, stream: Stream) -> list[tuple[Matrix, Stream]]:
        return [(self.factor(stream, self.samples, self.samples - 1), stream)]

    def real(self, world: _World, noise: tuple[Matrix, Stream], fit: _Frame | None) -> Matrix:
        standard = identity(self.rank + 1)
        if fit is None:  # The real data, seen from their own frame.
            return jnp.broadcast_to(standard, world.first.matrix.shape)
        return self.batch(inner(transpose(noise[0]), solve(fit.matrix, standard)))

    def sample(self, world: _World, noise: Any, fit: _Frame, size: Array | None) -> Matrix:
        factor, stream = noise
        if size is not None:
            factor = self.factor(stream, size * self.samples, size * self.samples - 1)
        return self.batch(factor * jnp.where(column(self.rank + 1) > 0, self.temperature**0.5, 1))

    def batch(self, factor: Matrix) -> Matrix:
        return factor

    def fit(self, world: _World, pooled: Matrix, memory: _Frame, stream: Stream) -> _Frame:
        step = pooled
        if self.bessel is not None:
            rows = column(self.rank + 1)[..., None]
            step = step * jnp.where(rows > 0, jnp.asarray(self.bessel)[stream.round - 1], 1)
        return _Frame(inner(transpose(step), memory.matrix), memory.log_det + _log_det(step), step)

    def remember(self, world: _World, fit: _Frame | None) -> _Frame:
        return world.first if fit is None else _Frame(fit.matrix, fit.log_det)

    def score(self, world: _World, fit: _Frame) -> dict[str, Array]:
        mean = fit.matrix[0, 1:]
        log_det = fit.log_det if self.rank == self.dim else jnp.full_like(fit.log_det, -jnp.inf)
        spreads = singular_values(materialise(fit.matrix[1:, 1:]))
        return _scores(total(mean, mean) + world.offset, spreads, log_det, self.dim)


class _Moments(_Factors):
    """A batch is the second moments of (1, x), which pool linearly."""

    def batch(self, factor: Matrix) -> Matrix:
        return inner(factor, factor)

    def fit(self, world: _World, pooled: Matrix, memory: _Frame, stream: Stream) -> _Frame:
        return super().fit(world, cholesky(pooled), memory, stream)

    def restate(self, fit: _Frame, pool: Any) -> Any:
        inverse = solve(fit.step, identity(self.rank + 1))

        def move(stored: Array) -> Array:
            if stored.ndim > 3:
                return jax.lax.map(move, stored)
            return inner(inner(stored, inverse), inverse) if stored.ndim == 3 else stored

        return jax.tree.map(move, pool)


class _Points(Form):
    """Plain rows, for the regimes that need them. Neither of those collapses."""

    rows = True

    dim: int
    samples: int
    temperature: float
    unbiased: bool

    @property
    def effort(self) -> float:
        return 30

    def real(self, world: None, noise: Stream, fit: Any) -> Matrix:
        return noise.normal(self.samples, self.dim)

    def sample(self, world: None, noise: Stream, fit: Any, size: Array | None) -> Matrix:
        mean, factor = fit
        normals = noise.normal(len(factor), self.samples)
        return mean + self.temperature**0.5 * inner(normals, factor)

    def fit(self, world: None, pooled: Any, memory: None, stream: Stream) -> tuple[Vector, Matrix]:
        points, weights = pooled
        mean = total(points, weights)
        scale = jnp.sqrt(weights / (1 - self.unbiased * weights @ weights))
        factor = per_seed_factoring(lambda rows: jnp.linalg.qr(scale[:, None] * rows, mode="r"))
        return mean, factor(points - mean)

    def score(self, world: None, fit: tuple[Vector, Matrix]) -> dict[str, Array]:
        mean, factor = fit
        spreads = per_seed_factoring(jnp.linalg.svdvals)(factor)
        # m points span at most m − 1 directions; what QR finds beyond them is rounding.
        noise = (self.samples <= self.dim) * 100 * jnp.finfo(spreads.dtype).eps * spreads[0]
        spreads = jnp.pad(spreads * (spreads > noise), ((0, self.dim - len(spreads)), (0, 0)))
        return _scores(total(mean, mean), spreads, 2 * total(jnp.log(spreads)), self.dim)


def _log_det(frame: Matrix) -> Array:
    return 2 * total(jnp.log(jnp.diagonal(frame).T[1:]))


def _scores(mean_error: Array, spreads: Vector, log_det: Array, dim: int) -> dict[str, Array]:
    """`spreads` are the standard deviations along the fit's axes; any not listed are 0."""
    shape_error = total(spreads - 1, spreads - 1) + (dim - len(spreads))
    return {
        "mean_error": mean_error,
        "variance_ratio": total(spreads, spreads) / dim,
        "log_det_ratio": log_det,
        "wasserstein": jnp.sqrt(mean_error + shape_error),
    }
