"""Array code with seeds on the last axis, one seed a SIMD lane.

`jax.vmap` alone moves the seed axis to the front inside loops, where a CPU cannot vectorise
across it. So hot code keeps that axis last by hand, and the rest is lifted with `per_seed`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

per_seed: Callable[[Callable[..., Any]], Callable[..., Any]] = partial(
    jax.vmap, in_axes=-1, out_axes=-1
)
"""Vectorise a function of one seed's arrays across seeds."""


def per_seed_factoring(function: Callable[..., Any]) -> Callable[..., Any]:
    """`per_seed` for a function that factors matrices. On a CPU it takes one seed at a time.

    jaxlib's batched LAPACK calls wait on their own thread pool, and deadlock when every core
    makes one at once.
    """

    def in_turn(*arrays: Any) -> Any:
        first = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), arrays)
        results = lax.map(lambda one: function(*one), first)
        return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), results)

    return partial(lax.platform_dependent, cpu=in_turn, default=per_seed(function))


_UNROLLED = 32
_PIECE = 16


@jax.jit
def materialise(tree: T) -> T:
    """On a CPU, compute `tree` once and store it: XLA would redo it inside each consumer."""
    return lax.platform_dependent(tree, cpu=lax.optimization_barrier, default=lambda same: same)


@jax.jit
def materialise_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """`materialise` two arrays that share most of their work.

    A CPU kernel has one output, so they travel as the two halves of a complex array.
    """

    def together(*pair: Array) -> tuple[Array, Array]:
        carrier = jnp.dtype(f"float{8 * first.dtype.itemsize}")
        packed = lax.complex(*(lax.bitcast_convert_type(half, carrier) for half in pair))
        packed = lax.optimization_barrier(packed)
        real, imaginary = lax.real(packed), lax.imag(packed)
        return real.view(first.dtype), imaginary.view(first.dtype)

    return lax.platform_dependent(first, second, cpu=together, default=lambda *pair: pair)


def fold(step: Callable[..., T], carry: T, *arrays: Array) -> T:
    """`carry = step(carry, *rows)` down the first axis of `arrays`.

    Unrolled pieces fuse into one vectorised kernel, which XLA's reductions do not; looping
    over the pieces keeps compilation short at any length.
    """

    def unrolled(carry: T, pieces: Any) -> T:
        for rows in zip(*map(jnp.unstack, pieces), strict=True):
            carry = step(carry, *rows)
        return carry

    length = len(arrays[0])
    if length <= _UNROLLED:
        return unrolled(carry, arrays)

    def piece(index: Array, carry: T) -> T:
        pieces = [lax.dynamic_slice_in_dim(array, index * _PIECE, _PIECE) for array in arrays]
        return unrolled(carry, materialise(pieces))

    carry = lax.fori_loop(0, length // _PIECE, piece, carry)
    return unrolled(carry, [array[length - length % _PIECE :] for array in arrays])


@jax.jit
def total(*factors: Array) -> Array:
    """The product of `factors`, summed over the first axis."""

    def add(partial_sum: Array, first: Array, *others: Array) -> Array:
        for other in others:
            first = first * other
        return partial_sum + first

    shape = jnp.broadcast_shapes(*(factor.shape[1:] for factor in factors))
    return materialise(fold(add, jnp.zeros(shape), *factors))


def column(length: int) -> Array:
    """0, 1, … as a column that broadcasts across seeds."""
    return jnp.arange(length)[:, None]
