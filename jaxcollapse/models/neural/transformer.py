"""A causal transformer with rotary positions, sampled through a key-value cache."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Float, Int

Tokens = Int[Array, " length"]
Cache = tuple[Float[Array, "heads length size"], Float[Array, "heads length size"]]


def _rotate(vectors: Float[Array, "heads new size"], positions: Array) -> Array:
    first, second = jnp.split(vectors, 2, axis=-1)
    angles = positions[:, None] * 1000.0 ** -jnp.linspace(0, 1, first.shape[-1])
    cos, sin = lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def _normalise(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


class Block(eqx.Module):
    attend: eqx.nn.Linear
    combine: eqx.nn.Linear
    mlp: eqx.nn.MLP
    heads: int = eqx.field(static=True)

    def __init__(self, width: int, heads: int, key: Array) -> None:
        keys = jax.random.split(key, 3)
        self.attend = eqx.nn.Linear(width, 3 * width, use_bias=False, key=keys[0])
        self.combine = eqx.nn.Linear(width, width, use_bias=False, key=keys[1])
        self.mlp = eqx.nn.MLP(width, width, 4 * width, depth=1, key=keys[2])
        self.heads = heads

    def __call__(self, x: Array, positions: Array, cache: Cache | None) -> tuple[Array, Cache]:
        """Without a cache, `x` is a whole row; with one, it is what follows the cached part."""
        projected = jax.vmap(self.attend)(_normalise(x)).reshape(len(x), 3, self.heads, -1)
        queries, keys, values = projected.transpose(1, 2, 0, 3)
        queries, keys = _rotate(queries, positions), _rotate(keys, positions)
        if cache is not None:
            keys = lax.dynamic_update_slice_in_dim(cache[0], keys, positions[0], axis=1)
            values = lax.dynamic_update_slice_in_dim(cache[1], values, positions[0], axis=1)
        scores = queries @ keys.mT / queries.shape[-1] ** 0.5
        visible = jnp.arange(keys.shape[1]) <= positions[:, None]
        mixed = jax.nn.softmax(jnp.where(visible, scores, -1e30)) @ values
        x = x + jax.vmap(self.combine)(mixed.swapaxes(0, 1).reshape(x.shape))
        return x + jax.vmap(self.mlp)(_normalise(x)), (keys, values)


class Transformer(eqx.Module):
    """Every row starts from a token of its own, numbered after the vocabulary."""

    embedding: Array
    blocks: list[Block]
    head: eqx.nn.Linear
    temperature: float = eqx.field(static=True)

    def __init__(
        self, vocabulary: int, width: int, layers: int, heads: int, temperature: float, key: Array
    ) -> None:
        first, last, *middle = jax.random.split(key, layers + 2)
        self.embedding = jax.random.normal(first, (vocabulary + 1, width))
        self.blocks = [Block(width, heads, key) for key in middle]
        self.head = eqx.nn.Linear(width, vocabulary, key=last)
        self.temperature = temperature

    def _forward(self, tokens: Tokens, first: Array | int, caches: list) -> tuple[Array, list]:
        x, positions, filled = self.embedding[tokens], first + jnp.arange(len(tokens)), []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, positions, cache)
            filled.append(cache)
        return jax.vmap(self.head)(_normalise(x)), filled

    def logits(self, row: Tokens) -> Float[Array, "length vocabulary"]:
        """The prediction of each token from those before it."""
        inputs = jnp.append(len(self.embedding) - 1, row[:-1].astype(jnp.int32))
        return self._forward(inputs, 0, [None] * len(self.blocks))[0]

    def loss(self, row: Tokens, key: Array) -> Array:
        targets = jax.nn.one_hot(row, len(self.embedding) - 1)
        return optax.softmax_cross_entropy(self.logits(row), targets).mean()

    def decode(self, length: int, key: Array) -> tuple[Tokens, Array]:
        """A sampled row, and the logits that each of its tokens was drawn from."""
        heads = self.blocks[0].heads
        empty = jnp.zeros((heads, length, self.embedding.shape[1] // heads))

        def step(carry: tuple, inputs: tuple) -> tuple[tuple, tuple]:
            (token, caches), (position, key) = carry, inputs
            [logits], caches = self._forward(token[None], position, caches)
            weights = jax.nn.softmax(logits / self.temperature)
            token = jax.random.choice(key, len(weights), p=weights).astype(jnp.int32)
            return (token, caches), (token, logits)

        start = jnp.int32(len(self.embedding) - 1), [(empty, empty)] * len(self.blocks)
        return lax.scan(step, start, (jnp.arange(length), jax.random.split(key, length)))[1]

    def generate(self, row: Tokens, key: Array) -> Tokens:
        return self.decode(len(row), key)[0]
