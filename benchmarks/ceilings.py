"""The ceilings of the device, and the floor of the headline job: python benchmarks/ceilings.py"""

import jax
import jax.numpy as jnp
import numpy as np
from timing import heading, row, seconds

from jaxcollapse.compiler import compiler_options
from jaxcollapse.random import Stream

# In each step of four rounds, a seed reads and writes 3 × 10 pooled numbers, reads 20 of its
# design, writes and reads 40 normals, and writes 12 scores that are then read twice.
BYTES = 4 * (2 * 30 + 20 + 2 * 40 + 3 * 12) / 4
STEPS = 200


def best(function, *arguments):
    return min(seconds(lambda: jax.block_until_ready(function(*arguments))) for _ in range(5))


def draw(low, high):
    def step(index, total):
        return total + sum(Stream(low, high, index).four_normals(10))

    return jax.lax.fori_loop(0, STEPS, step, jnp.zeros((10, len(low))))


if __name__ == "__main__":
    platform = jax.default_backend()
    large, seeds = jnp.arange(2**28, dtype=jnp.float32), 256 if platform == "cpu" else 2**20
    bandwidth = 2 * large.nbytes / best(jax.jit(jnp.negative), large)
    drawing = jax.jit(draw, compiler_options=compiler_options(platform, one_core=True))
    normals = 40 * STEPS * seeds / best(drawing, *Stream.of(np.arange(seeds))[:2])
    heading("Ceiling of one call", "Rate", "Floor, ns a seed-round")
    row("Memory, if nothing stays in cache", f"{bandwidth:.3g} bytes/s", BYTES / bandwidth * 1e9)
    row("The generator alone", f"{normals:.3g} normals/s", 10 / normals * 1e9)
