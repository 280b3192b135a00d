"""Rows for models whose covariates stay fixed: only labels are stored, never copies of X."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcollapse.lanes import column, per_seed


class Labelled(NamedTuple):
    row: Array
    label: Array

    @classmethod
    def of(cls, labels: Array) -> "Labelled":
        """One label for each row of X, in order."""
        return cls(jnp.broadcast_to(column(len(labels)).astype(jnp.int32), labels.shape), labels)


def by_row(pooled: tuple[Labelled, Array], samples: int) -> tuple[Array, Array]:
    """The total weight and the mean label of each row of X."""
    pool, weights = pooled

    def gather(row: Array, values: Array) -> Array:
        return jax.ops.segment_sum(weights * values, row, samples, mode="promise_in_bounds")

    mass = per_seed(gather)(pool.row, jnp.ones_like(pool.label))
    return mass, per_seed(gather)(pool.row, pool.label) / jnp.where(mass > 0, mass, 1)
