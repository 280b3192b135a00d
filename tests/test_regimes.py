import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import matches_theory
from hypothesis import given
from hypothesis import strategies as st

import jaxcollapse as jc
from jaxcollapse.regimes import PAPER, parse
from jaxcollapse.theory import growth, paper_growth


class RealAndMean(jc.Regime):
    share: float = 0.5

    def start(self, real):
        return real, real, 1.0

    def add(self, pool, batch, size):
        real, total, weight = pool
        return real, total + size * batch, weight + size

    def read(self, pool):
        real, total, weight = pool
        return self.share * real + (1 - self.share) * total / weight


@pytest.mark.parametrize("regime", PAPER)
def test_derived_curves_equal_the_papers_formulas(regime):
    np.testing.assert_allclose(growth(regime, 200), paper_growth(regime, 200), rtol=1e-12)


def test_derived_curves_hit_the_check_values():
    assert growth("window:3", 8)[-1] == pytest.approx(2.714363, abs=1e-6)
    assert growth("decay:0.5", 8)[-1] == pytest.approx(3.085725, abs=1e-6)
    assert growth("fresh-real:0.618", 200)[-1] == pytest.approx(0.618, abs=1e-3)
    assert np.isnan(growth("subsample", 3)).all()


@given(st.floats(0.1, 1))
def test_real_data_bound_the_error_at_the_known_limits(share):
    rest = (1 - share) ** 2
    assert growth(jc.KeepReal(share), 200)[-1] == pytest.approx(1 + rest / (1 - rest))
    assert growth(jc.FreshReal(share), 200)[-1] == pytest.approx((share**2 + rest) / (1 - rest))


@given(st.integers(1, 4), st.floats(0, 1), st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_filters_weigh_batches_as_defined(length, rate, later_sizes):
    sizes = np.array([1.0, *later_sizes])
    ages = np.arange(len(sizes))[::-1]
    expected = {
        jc.Accumulate(): sizes,
        jc.Window(length): sizes * (ages < length),
        jc.Decay(rate): sizes * rate**ages,
        jc.KeepReal(rate): rate * (ages == ages[0]) + (1 - rate) * (ages == 0),
    }
    markers = jnp.eye(7)
    for regime, weights in expected.items():
        pool = regime.start(markers[0])
        for marker, size in zip(markers[1:], sizes[1:], strict=False):
            pool = regime.add(pool, marker, size)
        found = regime.read(pool)[: len(sizes)]
        np.testing.assert_allclose(found, weights / weights.sum(), atol=1e-6)


@pytest.mark.parametrize("length", [17, 40])
def test_a_long_window_forgets_exactly_and_has_the_right_curve(length):
    regime, rounds = jc.Window(length), 100
    markers, coefficients = np.eye(rounds), np.eye(rounds)
    pool, add, read = regime.start(markers[0]), jax.jit(regime.add), jax.jit(regime.read)
    variances = []
    for n in range(1, rounds):
        inside = (np.arange(rounds) < n) & (np.arange(rounds) >= n - length)
        np.testing.assert_allclose(read(pool), inside / inside.sum(), rtol=1e-4)
        pool, fit = add(pool, markers[n], 1.0), coefficients[inside].mean(0)
        coefficients[n] += fit
        variances.append(fit @ fit)
    np.testing.assert_allclose(growth(regime, rounds - 1), variances, rtol=1e-10)


def test_a_change_to_what_a_regime_or_schedule_refers_to_is_never_missed():
    settings = {}

    class Mixed(jc.Regime):
        def add(self, pool, batch, size):
            return pool + settings["share"] * (batch - pool)

    regimes = [Mixed(), jc.Replace(sizes=lambda n: settings["size"])]
    for settings["share"], settings["size"] in (0.5, 2), (0.1, 5):
        error = jc.run(jc.LinearRegression(), regimes, rounds=2, seeds=4000)["test_error"]
        expected = np.array([1 + settings["share"] ** 2, 1 + 1 / settings["size"]]) * 10 / 89
        np.testing.assert_allclose(error.sel(round=2, stat="theory"), expected)
        assert matches_theory(error)


@pytest.mark.parametrize("name", ["window:5", "decay:0.9", "replace-multiple", "accumulate@n^1.5"])
def test_names_survive_parsing(name):
    assert parse(f" {name.upper()}").name == name


def test_a_users_regime_and_schedule_get_exact_theory_and_can_be_swept(compilations):
    regimes = [RealAndMean(), jc.Window(2, sizes=lambda n: 2**n), "fresh-real"]
    options = {"rounds": 8, "seeds": 20_000}
    result = jc.run(jc.LinearRegression(), regimes, grid={"share": [0.1, 0.5]}, **options)
    assert result["regime"].values.tolist() == ["real-and-mean", "window:2@lambda", "fresh-real"]
    assert matches_theory(result["test_error"])
    assert compilations.count("jit(whole)") == 1

    wrong = result["test_error"].copy()
    wrong.loc[{"stat": "theory"}] = wrong.sel(stat="theory").values[::-1]
    assert not matches_theory(wrong)


def test_a_users_regime_weighs_rows_too():
    model = jc.LinearRegression(dim=2, samples=30, covariates="fresh")
    statistics, rows = (
        jc.run(model.replace(method=method), RealAndMean(), rounds=4, seeds=4000)["test_error"]
        for method in ("statistics", "labels")
    )
    gap = abs(statistics - rows).sel(stat="mean") / np.hypot(statistics, rows).sel(stat="stderr")
    assert gap.max() < 4


def test_a_regime_that_is_not_an_average_is_refused():
    class Total(jc.Regime):
        def add(self, pool, batch, size):
            return pool + batch

    with pytest.raises(ValueError, match="regime total must return a weighted average"):
        jc.run(jc.LinearRegression(), Total(), rounds=3, seeds=3)


def test_a_regime_whose_batches_cannot_be_told_from_its_weights_is_refused():
    class Trailing(jc.Regime):
        def start(self, real):
            return jnp.stack([real, real], -1)

        def add(self, pool, batch, size):
            return jnp.stack([pool[..., 1], batch], -1)

        def read(self, pool):
            return pool.mean(-1)

    class Counting(jc.Accumulate):
        def start(self, real):
            return real, jnp.ones_like(real)

    for regime in Trailing(), Counting():
        with pytest.raises(ValueError, match="must stack batches along leading axes"):
            growth(regime, 3)


def test_a_value_in_a_name_is_not_swept_and_a_users_values_are_cleaned_and_checked():
    request = {"model": jc.LinearRegression(), "rounds": 2, "seeds": 2}
    result = jc.run(
        regimes=["keep-real:0.1", RealAndMean()], grid={"share": np.arange(2)}, **request
    )
    assert result.attrs["grid"] == '{"share": [0.0, 1.0]}'
    fixed = result["test_error"].sel(regime="keep-real:0.1")
    np.testing.assert_array_equal(fixed[0], fixed[1])
    with pytest.raises(ValueError, match="real-and-mean:3 must return a weighted average"):
        jc.run(regimes=RealAndMean(), grid={"share": [0.5, 3]}, **request)
