"""The one loop: fit the pool, score the fit, sample from it, pool the sample."""

from collections.abc import Sequence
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
        burst = self.form.burst

        def step(lineages: list[Lineage], inputs: Any) -> tuple[list[Lineage], list[Scores]]:
            round, sizes = inputs
            noise = self.form.noise(stream.at(round).fork("synthetic"))
            # XLA drops this draw unless a regime uses it.
            fresh = self.form.noise(stream.at(round).fork("fresh"))
            scores = []
            for k in range(burst):
                now = stream.at(round + k)
                played = [
                    self.play(pool, state.world, lineage, now, noise[k], fresh[k], size)
                    for pool, lineage, size in zip(self.pools, lineages, sizes[k], strict=True)
                ]
                lineages = [lineage for lineage, _ in played]
                scores.append([score for _, score in played])
            return lineages, list(zip(*scores, strict=True))

        inputs = first + jnp.arange(0, len(sizes), burst), sizes.reshape(-1, burst, len(self.pools))
        lineages, scores = lax.scan(step, state.lineages, inputs)
        return State(state.world, lineages), [jax.tree.map(_interleave, *each) for each in scores]

    def play(
        self,
        pool: Pool,
        world: Any,
        lineage: Lineage,
        stream: Stream,
        noise: Any,
        fresh_noise: Any,
        size: Array,
    ) -> tuple[Lineage, Scores]:
        """One round of one regime."""
        form = self.form
        fit = form.fit(world, pool.read(lineage.pool, stream), lineage.memory, stream.fork("fit"))
        scores = form.score(world, fit)

        def draw(noise: Any, size: Array | None) -> Any:
            return form.sample(world, noise, fit, size)

        fresh = None if pool.regime.fresh_share is None else form.real(world, fresh_noise, fit)
        pooled = pool.add(form.restate(fit, lineage.pool), draw, noise, size, fresh)
        return Lineage(materialise(pooled), form.remember(world, fit)), scores


def _interleave(*phases: Array) -> Array:
    return jnp.stack(phases, axis=1).reshape(-1, phases[0].shape[-1])
