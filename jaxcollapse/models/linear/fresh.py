"""Forms that draw new covariates with every batch."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcollapse.distributions import wishart_factor
from jaxcollapse.form import Form
from jaxcollapse.lanes import materialise, per_seed_factoring, total
from jaxcollapse.linalg import Matrix, Vector, identity, inner, solve, transpose
from jaxcollapse.models.linear.problems import Estimator, Synthetic
from jaxcollapse.random import Stream


class _Fresh(Form):
    source: Synthetic
    estimator: Estimator

    @property
    def effort(self) -> float:
        return self.source.dim

    def world(self, stream: Stream) -> Vector:
        return self.source.truth(stream)

    def real(self, world: Vector, noise: Any, fit: Vector | None) -> Any:
        return self.sample(world, noise, jnp.zeros_like(world), None)

    def score(self, world: Vector, fit: Vector) -> dict[str, Array]:
        return {"test_error": total(fit, fit)}


class _Design(NamedTuple):
    gram: Matrix
    errors: Vector
    stream: Stream


class NormalEquations(_Fresh):
    """A batch is XᵀX and Xᵀy over its size, drawn from their joint law without any rows."""

    def noise(self, stream: Stream, size: Any = 1.0) -> list[_Design]:
        samples, dim = size * self.source.samples, self.source.dim
        factor = wishart_factor(stream, samples, dim)
        errors = total(factor, stream.fork("labels").normal(dim)[:, None])
        gram, errors = materialise((inner(factor, factor) / samples, errors / samples))
        return [_Design(gram, errors, stream)]

    def sample(self, world: Vector, noise: _Design, fit: Vector, size: Array | None) -> Matrix:
        gram, errors, _ = noise if size is None else self.noise(noise.stream, size)[0]
        moment = total(gram, fit[:, None]) + self.source.noise_std * errors
        return materialise(jnp.concatenate([gram, materialise(moment)[None]]))

    def fit(self, world: Vector, pooled: Matrix, memory: None, stream: Stream) -> Vector:
        gram, moment = pooled[:-1], pooled[-1]
        if self.estimator.ridge is not None:
            prior = self.estimator.ridge * self.estimator.penalty[:, None] ** 2
            gram, moment = gram + identity(len(gram)) * prior, moment - prior * world
        return materialise(solve(gram, moment[:, None])[:, 0])


class FreshRows(_Fresh):
    """Whole rows: for `labels`, for subsampling, and where XᵀX is too close to singular."""

    rows = True

    @property
    def effort(self) -> float:
        return 100 + self.source.dim

    def sample(self, world: Vector, noise: Stream, fit: Vector, size: Array | None) -> Any:
        source = self.source
        x = noise.fork("design").normal(source.samples, source.dim)
        errors = source.noise_std * noise.fork("labels").normal(source.samples)
        return x, total(transpose(x), fit[:, None]) + errors

    def fit(self, world: Vector, pooled: Any, memory: None, stream: Stream) -> Vector:
        (x, y), weights = pooled
        rank = self.source.rank(jnp.count_nonzero(weights))
        # The root's slope is infinite at the empty slots' weight of 0.
        root = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)

        def fit_one(x: Array, y: Array, truth: Array) -> Array:
            return self.estimator.solve(root[:, None] * x, root * y, truth, rank)

        return per_seed_factoring(fit_one)(x, y, world)
