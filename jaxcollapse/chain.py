"""The one loop: fit the pool, score the fit, sample from it, pool the sample."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcollapse.form import Form
from jaxcollapse.lanes import materialise
from jaxcollapse.parameters import Record
from jaxcollapse.pools import Pool
from jaxcollapse.random import Stream

Scores = dict[str, Array]


class Lineage(NamedTuple):
    """What one regime carries from round to round."""

    pool: Any
    memory: Any


class Noise(NamedTuple):
    synthetic: Any
    fresh: Any


class State(NamedTuple):
    world: Any
    lineages: list[Lineage]


class Chain(Record):
    """A model under several regimes, which share each seed's world and noise."""

    form: Form
    pools: Sequence[Pool]

    def start(self, stream: Stream) -> State:
        """Draw each seed's world and its real data."""
        form = self.form
        world = materialise(form.world(stream.fork("world")))
        real = form.real(world, form.noise(stream.fork("real"))[0], None)
        memory = form.remember(world, None)
        return State(world, [Lineage(pool.start(real), memory) for pool in self.pools])

    def advance(
        self, state: State, stream: Stream, first: Any, sizes: Float[Array, "rounds regimes"]
    ) -> tuple[State, list[Scores]]:
        """Play rounds `first`, `first` + 1, …; each ends by sampling a batch of its `sizes`.

        Returns each regime's scores as (round, seed).
        """
        world, burst = state.world, self.form.burst

        def step(lineages: list[Lineage], inputs: Any) -> tuple[list[Lineage], list[list[Scores]]]:
            round, sizes = inputs
            lineages = list(lineages)
            scores: list[list[Scores]] = [[] for _ in self.pools]
            for k, noise in enumerate(self.noise(stream.at(round))):
                for r, pool in enumerate(self.pools):
                    fit = self.refit(pool, world, lineages[r], stream.at(round + k))
                    scores[r].append(self.form.score(world, fit))
                    lineages[r] = self.feed(pool, world, lineages[r], fit, noise, sizes[k, r])
            return lineages, scores

        inputs = first + jnp.arange(0, len(sizes), burst), sizes.reshape(-1, burst, len(self.pools))
        lineages, scores = lax.scan(step, state.lineages, inputs)
        return State(world, lineages), [jax.tree.map(_interleave, *each) for each in scores]

    def refit(self, pool: Pool, world: Any, lineage: Lineage, stream: Stream) -> Any:
        """Fit what the regime has pooled."""
        pooled = pool.read(lineage.pool, stream)
        return self.form.fit(world, pooled, lineage.memory, stream.fork("fit"))

    def feed(
        self, pool: Pool, world: Any, lineage: Lineage, fit: Any, noise: Noise, size: Array
    ) -> Lineage:
        """Sample the next batch from a fit, and pool it."""
        form = self.form

        def draw(noise: Any, size: Array | None) -> Any:
            return form.sample(world, noise, fit, size)

        fresh = None if pool.regime.fresh_share is None else form.real(world, noise.fresh, fit)
        pooled = lineage.pool
        if form.relative:
            pooled = pool.regime.map_batches(partial(form.restate, fit), pooled)
        pooled = pool.add(pooled, draw, noise.synthetic, size, fresh)
        return Lineage(materialise(pooled), form.remember(world, fit))

    def noise(self, stream: Stream) -> list[Noise]:
        """The noise of a burst of rounds. XLA drops the fresh draw unless a regime uses it."""
        draws = (self.form.noise(stream.fork(purpose)) for purpose in Noise._fields)
        return list(map(Noise, *draws))


def _interleave(*phases: Array) -> Array:
    return jnp.stack(phases, axis=1).reshape(-1, phases[0].shape[-1])
