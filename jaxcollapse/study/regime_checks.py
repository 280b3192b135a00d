"""Checking and fingerprinting the regimes and schedules that users write."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcollapse.models.base import digest, program_text
from jaxcollapse.regimes import BUILT_IN, Regime
from jaxcollapse.schedules import Listed


def _pooled(regime: Regime, batches: Any, size: Any) -> Any:
    pool = regime.start(batches[0])
    for batch in batches[1:]:
        pool = regime.add(pool, batch, size)
    return regime.read(pool)


def check_averages(regime: Regime) -> None:
    if type(regime) in BUILT_IN.values():
        return
    values = jnp.array([3.0, -1.0, 0.5, 2.0])
    weights = np.asarray(_pooled(regime, jnp.eye(4), 1.0))
    averages = weights.shape == (4,) and weights.min() > -1e-6 and abs(weights.sum() - 1) < 1e-5
    if not averages or not np.isclose(_pooled(regime, values, 1.0), weights @ values, atol=1e-4):
        raise ValueError(
            f"regime {regime.name} must return a weighted average of its batches, with weights "
            f"that are non-negative, sum to 1 and ignore the data; in round 4 they are {weights}"
        )


def fingerprinted(regime: Regime, rounds: int) -> Regime:
    """The regime, settled and marked with a digest of whatever its name does not define."""
    regime = regime.settled(rounds)
    parts: list[Any] = []
    if type(regime) not in BUILT_IN.values():
        traits = regime.recent, regime.keeps_real, regime.fresh_share, regime.needs_rows
        parts += [program_text(_pooled, regime.replace(sizes=None), jnp.eye(4), 1.0), str(traits)]
    if isinstance(regime.sizes, Listed):
        parts.append(regime.batch_sizes(rounds))
    return regime.replace(_code=digest(*parts)) if parts else regime
