import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcollapse import linalg
from jaxcollapse.lanes import total


def seeds_last(matrices):
    return np.moveaxis(matrices, 0, -1).astype(np.float32)


@pytest.mark.parametrize("size", [1, 3, 7, 35, 66])
def test_factorisations_match_numpy(size):
    rows = np.random.default_rng(size).standard_normal((5, 3 * size + 2, size)) / size**0.5
    gram, right = rows.mT @ rows, rows[:, :size]

    def check(ours, theirs):
        np.testing.assert_allclose(ours, seeds_last(theirs), atol=2e-4)

    check(jax.jit(linalg.inner)(seeds_last(rows), seeds_last(rows)), gram)
    check(linalg.cholesky(seeds_last(gram)), np.linalg.cholesky(gram, upper=True))
    check(linalg.solve(seeds_last(gram), seeds_last(right)), np.linalg.solve(gram, right))
    ours = np.sort(linalg.singular_values(seeds_last(right)), axis=0)
    check(ours, np.sort(np.linalg.svdvals(right)))


@given(st.lists(st.floats(-3, 3), min_size=8, max_size=8))
def test_even_the_smallest_bidiagonal_eigenvalue_is_accurate(exponents):
    diagonal, beside = (10 ** np.reshape(exponents, (2, 4))).astype(np.float32).astype(float)
    eigenvalues = np.asarray(linalg.bidiagonal_spectrum(diagonal[:, None], beside[:, None]), float)
    np.testing.assert_allclose(eigenvalues.prod(), diagonal.prod(), rtol=1e-5)
    np.testing.assert_allclose(eigenvalues.sum(), diagonal.sum() + beside[:-1].sum(), rtol=1e-5)


@pytest.mark.parametrize("length", [1, 32, 33, 48, 101])
def test_total_sums_every_row_once(length):
    np.testing.assert_array_equal(total(np.arange(1.0, length + 1)), length * (length + 1) / 2)
