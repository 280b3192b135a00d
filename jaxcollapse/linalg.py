"""Small dense matrices, vectorised across seeds. Large ones go to LAPACK or its like."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcollapse.lanes import column, fold, materialise, per_seed, per_seed_factoring, total

Matrix = Float[Array, "rows columns seeds"]
Vector = Float[Array, "rows seeds"]

_LARGEST_BY_HAND = 64


def _take(array: Array, index: Array, axis: int = 0) -> Array:
    return materialise(lax.dynamic_index_in_dim(array, index, axis, keepdims=False))


def identity(size: int) -> Matrix:
    return jnp.eye(size)[..., None]


def transpose(matrix: Matrix) -> Matrix:
    return matrix.swapaxes(0, 1)


def inner(left: Matrix, right: Matrix) -> Matrix:
    """leftᵀ · right."""
    if left.shape[1] > _LARGEST_BY_HAND:
        return per_seed(lambda a, b: a.T @ b)(left, right)
    return total(left[:, :, None], right[:, None])


@jax.jit
def cholesky(matrix: Matrix) -> Matrix:
    """The upper-triangular U with UᵀU = matrix."""
    size = len(matrix)
    if size > _LARGEST_BY_HAND:
        return per_seed_factoring(lambda a: jnp.linalg.cholesky(a, upper=True))(matrix)

    def eliminate(rest: Matrix, j: Array) -> tuple[Matrix, Vector]:
        row = _take(rest, j)
        row = materialise(jnp.where(column(size) >= j, row / jnp.sqrt(_take(row, j)), 0))
        return rest - row[:, None] * row, row

    return lax.scan(eliminate, matrix, jnp.arange(size))[1]


@jax.jit
def solve(matrix: Matrix, right: Matrix) -> Matrix:
    """matrix⁻¹ · right, for a positive definite or triangular matrix: neither needs pivoting."""
    size = len(matrix)
    right = jnp.broadcast_to(right, (size, right.shape[1], matrix.shape[-1]))
    if size > _LARGEST_BY_HAND:
        return per_seed_factoring(jnp.linalg.solve)(matrix, right)

    def eliminate(j: Array, system: Matrix) -> Matrix:
        factors = _take(system, j, axis=1)
        row = materialise(_take(system, j) / _take(factors, j))
        return jnp.where(column(size)[..., None] == j, row, system - factors[:, None] * row)

    return lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, right], axis=1))[:, size:]


@jax.jit
def singular_values(matrix: Matrix) -> Vector:
    """Those of a square matrix, by Golub–Kahan reduction to bidiagonal form."""
    size = len(matrix)
    if size == 1:
        return jnp.abs(matrix[0])
    if size > _LARGEST_BY_HAND:
        return per_seed_factoring(jnp.linalg.svdvals)(matrix)

    def reflect(rest: Matrix, line: Vector, first: Array) -> tuple[Matrix, Array]:
        """The Householder reflection that folds `line[first:]` into its first entry."""
        line = materialise(jnp.where(column(size) >= first, line, 0))
        square, head = total(line, line), _take(line, first)
        length = jnp.where(head < 0, -1, 1) * jnp.sqrt(square)
        normal = materialise(line + (column(size) == first) * length)
        scale = jnp.where(square > 0, 1 / (square + head * length), 0)
        shadow = materialise(total(normal[:, None], rest) * scale)
        return rest - normal[:, None] * shadow, square

    def reduce(rest: Matrix, j: Array) -> tuple[Matrix, tuple[Array, Array]]:
        rest, on_diagonal = reflect(rest, _take(rest, j, axis=1), j)
        rest = materialise(rest)
        flipped, beside = reflect(transpose(rest), _take(rest, j), j + 1)
        return transpose(flipped), (on_diagonal, beside)

    return jnp.sqrt(bidiagonal_spectrum(*lax.scan(reduce, matrix, jnp.arange(size))[1]))


@jax.jit
def bidiagonal_spectrum(diagonal: Vector, beside: Vector) -> Vector:
    """Eigenvalues of BᵀB, ascending, from the squared entries of the bidiagonal B.

    Bisects on the bits of each answer. Counting by the differential qd recurrence keeps even
    the smallest eigenvalue accurate to a few roundings. The last row of `beside` is unused.
    """
    info = jnp.finfo(diagonal.dtype)
    integer = jnp.dtype(f"int{info.bits}")

    def count_below(shift: Vector) -> Vector:
        def step(carry: tuple[Array, Array], a: Array, b: Array) -> tuple[Array, Array]:
            count, rest = carry
            pivot = a + rest
            pivot = jnp.where(pivot == 0, -info.eps * jnp.abs(rest) - info.tiny, pivot)
            return count + (pivot < 0), b * (rest / pivot) - shift

        return fold(step, (jnp.zeros(shift.shape, integer), -shift), diagonal, beside)[0]

    def try_bit(bits: Array, bit: Array) -> tuple[Array, None]:
        shift = lax.bitcast_convert_type(bits | bit, diagonal.dtype)
        return jnp.where(count_below(shift) <= column(len(diagonal)), bits | bit, bits), None

    highest_first = 1 << jnp.arange(info.bits - 2, -1, -1, dtype=integer)
    bits = lax.scan(try_bit, jnp.zeros(diagonal.shape, integer), highest_first)[0]
    return lax.bitcast_convert_type(bits, diagonal.dtype)
