"""Exact results, to set beside the simulation. The simulation itself uses none of them."""

import math
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxcollapse.parameters import unknown, whole
from jaxcollapse.regimes import MOST_ROUNDS, PAPER, Accumulate, Regime, mix, parse

_ROUNDS = whole(1, MOST_ROUNDS)

ACCUMULATE_BOUND = math.pi**2 / 6
"""Under accumulate, the mean error stays below this multiple of round 1's."""


def paper_growth(regime: str, rounds: int) -> np.ndarray:
    """The paper's three curves, written out: the mean error in units of round 1's.

    >>> paper_growth("accumulate", 2).tolist()
    [1.0, 1.25]
    """
    if regime not in PAPER:
        raise unknown("regime", regime, PAPER)
    n = np.arange(1.0, _ROUNDS("rounds", rounds) + 1)
    terms = {"replace": np.ones(rounds), "replace-multiple": 1 / n, "accumulate": 1 / n**2}
    return np.cumsum(terms[regime])


def growth(regime: Regime | str, rounds: int, shrinkage: float = 0.0) -> np.ndarray:
    """The mean error of each round in units of round 1's, derived from the regime itself.

    Each unit of error takes `shrinkage` off the variance of the next batch: 0 in regression,
    and 1/samples for Gaussian and categorical fits. All NaN for `subsample`, which is not linear.

    >>> growth("window:3", 8)[-1].round(6).item()
    2.714363
    """
    return _variances(parse(regime), _ROUNDS("rounds", rounds), shrinkage, True)


def kept_spread(regime: Regime, rounds: int, samples: int) -> np.ndarray:
    """The mean share of a Gaussian's variance, or a categorical's diversity, that survives."""
    if regime.newest_only:
        return np.cumprod(1 - 1 / (samples * regime.batch_sizes(rounds)))
    kept = 1 - growth(regime, rounds, 1 / samples) / samples
    return np.where(kept > 1e-10, kept, np.nan)  # Below this, the subtraction leaves rounding.


def effective_batches(regime: Regime, rounds: int) -> np.ndarray:
    """Kish's effective size of each round's pool, in units of the real batch."""
    return 1 / _variances(regime, rounds, 0.0, False)


def error_law(dim: int, samples: int, noise_var: float = 1.0, growth: Any = 1.0) -> Any:
    """The law of one seed's least-squares test error, as a frozen `scipy.stats` distribution.

    It is σ² · growth · χ²(d) / χ²(T − d + 1), a scaled F (Hotelling), for fixed X and T ≥ d.

    >>> error_law(10, 100, growth=200).mean().round(5).item()
    22.47191
    """
    from scipy import stats

    if samples < dim:
        raise ValueError(f"the F law needs samples ≥ dim, got samples={samples} and dim={dim}")
    freedom = samples - dim + 1
    return stats.f(dim, freedom, scale=noise_var * np.asarray(growth) * dim / freedom)


def ratio_moments(top: int, bottom: int) -> tuple[float, float]:
    """Mean and standard deviation of χ²(top) / χ²(bottom); either may be infinite."""
    mean = top / (bottom - 2) if bottom > 2 else math.inf
    if bottom <= 4:
        return mean, math.inf
    return mean, mean * math.sqrt(2 * (top + bottom - 2) / (top * (bottom - 4)))


def fresh_covariate_error(regime: Regime, rounds: int, dim: int, samples: int) -> np.ndarray:
    """Mean least-squares error at σ² = 1 when X is redrawn each round, for T ≥ d + 2."""
    if not regime.newest_only and type(regime) is not Accumulate:
        return np.full(rounds, np.nan)
    sizes, pooled = regime.batch_sizes(rounds), pooled_batches(regime, rounds)
    return np.cumsum(sizes / pooled * dim / (pooled * samples - dim - 1))


def pooled_batches(regime: Regime, rounds: int) -> np.ndarray:
    """How many rows each round is fitted on, whatever their weights, in real batches."""
    if regime.needs_rows:
        return np.ones(rounds)
    pooled = np.cumsum(regime.batch_sizes(rounds))
    if regime.recent is not None:
        expired = pooled[: -regime.recent].copy()
        pooled[regime.recent :] += regime.adds_real - expired
    return pooled


@lru_cache(maxsize=16)
def _variances(regime: Regime, rounds: int, shrinkage: float, refit: bool) -> np.ndarray:
    if regime.needs_rows:
        return np.broadcast_to(np.nan, rounds)
    sizes = regime.next_sizes(rounds, rounds)
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        return np.asarray(_propagate(regime.replace(sizes=None), sizes, shrinkage, refit))


@partial(jax.jit, static_argnums=3)
def _propagate(regime: Regime, sizes: Array, shrinkage: float, refit: bool) -> Array:
    """Push the covariance of the regime's state through its filter, one round at a time."""
    pool, unravel = ravel_pytree(regime.start(jnp.zeros(())))
    real = jax.jacfwd(lambda batch: ravel_pytree(regime.start(batch))[0])(0.0)

    def read(pool: Array) -> Array:
        return regime.read(unravel(pool))

    def step(carry: tuple[Array, Array], size: Array) -> tuple[tuple[Array, Array], Array]:
        pool, covariance = carry

        def add(pool: Array, noise: Any, fresh: Any) -> Array:
            batch = refit * read(pool) + noise
            if regime.fresh_share is not None:
                batch = mix(batch, fresh, regime.fresh_share)
            return ravel_pytree(regime.add(unravel(pool), batch, size))[0]

        weights = jax.grad(read)(pool)
        variance = weights @ covariance @ weights
        following, respond = jax.linearize(add, pool, 0.0, 0.0)
        push = jax.vmap(lambda direction: respond(direction, 0.0, 0.0))
        noise, fresh = respond(0 * pool, 1.0, 0.0), respond(0 * pool, 0.0, 1.0)
        added = jnp.outer(noise, noise) * (1 - shrinkage * variance) / size
        return (following, push(push(covariance).T) + added + jnp.outer(fresh, fresh)), variance

    return lax.scan(step, (pool, jnp.outer(real, real)), sizes)[1]
