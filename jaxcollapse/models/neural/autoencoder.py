"""A convolutional variational autoencoder with a Bernoulli decoder."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import UInt8

Image = UInt8[Array, "height width colours"]


def _double(x: Array) -> Array:
    """Trade channels for twice the height and width; far cheaper than a transposed convolution."""
    _, height, width = x.shape
    blocks = x.reshape(-1, 2, 2, height, width)
    return blocks.transpose(0, 3, 1, 4, 2).reshape(-1, 2 * height, 2 * width)


def _halve(x: Array) -> Array:
    """The inverse of `_double`. With a 3 × 3 convolution it stands in for a strided one."""
    _, height, width = x.shape
    blocks = x.reshape(-1, height // 2, 2, width // 2, 2)
    return blocks.transpose(0, 2, 4, 1, 3).reshape(-1, height // 2, width // 2)


class Autoencoder(eqx.Module):
    down: list[eqx.nn.Conv2d]
    to_code: eqx.nn.Linear
    from_code: eqx.nn.Linear
    up: list[eqx.nn.Conv2d]
    shape: tuple[int, ...] = eqx.field(static=True)
    core: tuple[int, int, int] = eqx.field(static=True)

    def __init__(self, shape: tuple[int, ...], channels: int, latent: int, key: Array) -> None:
        height, width, colours = self.shape = shape
        levels = max(1, math.ceil(math.log2(max(height, width) / 8)))
        sizes = [colours, *(channels * 2**level for level in range(levels))]
        self.core = sizes[-1], math.ceil(height / 2**levels), math.ceil(width / 2**levels)
        keys = iter(jax.random.split(key, 2 * levels + 2))

        def convolution(inputs: int, outputs: int) -> eqx.nn.Conv2d:
            return eqx.nn.Conv2d(inputs, outputs, 3, padding=1, key=next(keys))

        self.down = [convolution(4 * sizes[i], sizes[i + 1]) for i in range(levels)]
        self.up = [convolution(sizes[i + 1], 4 * sizes[i]) for i in reversed(range(levels))]
        self.to_code = eqx.nn.Linear(math.prod(self.core), 2 * latent, key=next(keys))
        self.from_code = eqx.nn.Linear(latent, math.prod(self.core), key=next(keys))

    def _encode(self, image: Image) -> tuple[Array, Array]:
        x = image.astype(float).transpose(2, 0, 1) / 255
        x = jnp.pad(x, [(0, 0), *((0, -side % 2 ** len(self.down)) for side in x.shape[1:])])
        for convolution in self.down:
            x = jax.nn.relu(convolution(_halve(x)))
        mean, log_variance = jnp.split(self.to_code(x.ravel()), 2)
        return mean, log_variance

    def _decode(self, code: Array) -> Array:
        x = self.from_code(code).reshape(self.core)
        for convolution in self.up:
            x = _double(convolution(jax.nn.relu(x)))
        return x.transpose(1, 2, 0)[: self.shape[0], : self.shape[1]]

    def _draw(self, code: Array) -> Image:
        return jnp.round(255 * jax.nn.sigmoid(self._decode(code))).astype(jnp.uint8)

    def loss(self, row: Image, key: Array) -> Array:
        mean, log_variance = self._encode(row)
        code = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        misfit = optax.sigmoid_binary_cross_entropy(self._decode(code), row.astype(float) / 255)
        return misfit.sum() + (mean**2 + jnp.expm1(log_variance) - log_variance).sum() / 2

    def generate(self, row: Image, key: Array) -> Image:
        return self._draw(jax.random.normal(key, (self.from_code.weight.shape[1],)))

    def reconstruct(self, row: Image) -> Image:
        return self._draw(self._encode(row)[0])
