"""Users' own tables: the chains on them, and the files they come in."""

import numpy as np
import pandas as pd
import pytest
import reference
from checks import EVERY_REGIME, cli, means_agree
from sklearn import datasets, linear_model, metrics

import jaxcollapse as jc
from jaxcollapse.tables import read_table

X, Y = datasets.load_diabetes(return_X_y=True, scaled=False)
REGIMES = [regime for regime in EVERY_REGIME if "fresh" not in regime]


def first_loss(family, x, y, train=350):
    model = family.from_data(x[:train], y[:train], test=(x[train:], y[train:]))
    return jc.trajectories(model, "replace", rounds=1, seeds=1)["test_loss"].item()


def test_round_1_on_a_saved_table_matches_scikit_learn(tmp_path):
    datasets.load_diabetes(as_frame=True, scaled=False).frame.to_csv(tmp_path / "diabetes.csv")
    x, y = read_table(tmp_path / "diabetes.csv", "target")
    predicted = linear_model.LinearRegression().fit(X[:350], Y[:350]).predict(X[350:])
    expected = metrics.mean_squared_error(Y[350:], predicted)
    assert first_loss(jc.LinearRegression, x, y) == pytest.approx(expected, rel=1e-5)

    done = cli("run", "--data", tmp_path / "diabetes.csv", "--target", "TARGET", "--seeds", 50)
    assert done.stdout.count("test_loss") == 3


def test_collinear_and_badly_scaled_columns_match_float64_least_squares():
    almost = X[:, 3] + 1e-6 * np.random.default_rng(0).standard_normal(len(X))
    good = np.column_stack([X, almost])
    awkward = np.column_stack([good * np.logspace(-8, 8, 11), X[:, 0] - X[:, 2], 0 * Y + 0.1])
    awkward[:, 5] += 1e6
    design = np.column_stack([np.ones(len(Y)), good])
    expected = np.mean((design[350:] @ np.linalg.lstsq(design[:350], Y[:350])[0] - Y[350:]) ** 2)
    assert first_loss(jc.LinearRegression, awkward, Y + 1e9) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("method", "ridge"), [("statistics", 0.0), ("labels", 0.5)])
def test_later_rounds_agree_with_a_row_by_row_simulation(method, ridge):
    x, y = X[:60, :4], Y[:60]
    model = jc.LinearRegression.from_data(x, y, method=method, ridge=ridge)
    ours = jc.trajectories(model, REGIMES, rounds=4, seeds=4096)["test_loss"]
    [theirs] = reference.simulate(reference.table, REGIMES, 4, 800, X=x, y=y, ridge=ridge)
    assert means_agree(ours, theirs)
    assert not means_agree(ours, np.roll(theirs, 1, axis=0))


@pytest.mark.parametrize("columns", [4, 10])
def test_logistic_round_1_matches_scikit_learn(columns):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    x = x[:, :columns]
    solver = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = metrics.log_loss(y[400:], solver.fit(x[:400], y[:400]).predict_proba(x[400:]))
    assert first_loss(jc.LogisticRegression, x, y, 400) == pytest.approx(expected, abs=1e-4)


def test_a_column_that_separates_some_rows_counts_as_separation():
    y = Y > 140
    x = np.column_stack([X[:, :3], y & (np.arange(len(y)) % 20 == 0)])
    result = jc.trajectories(jc.LogisticRegression.from_data(x, y), "replace", rounds=1, seeds=8)
    assert result["separated"].all()
    assert np.isfinite(result["test_loss"]).all()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (pd.DataFrame({"age": [1, None, 3]}), [1, 2, 3], "column 'age' of X must be finite"),
        (pd.DataFrame({"town": ["a", "b", "c"]}), [1, 2, 3], "column 'town' of X must hold only"),
        (X, Y[:5], "X has 442 rows but y has 5"),
        (X[:8], Y[:8], "6 training rows cannot determine"),
    ],
)
def test_bad_tables_are_refused_by_name(x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.LinearRegression.from_data(x, y)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n1.5,-2,3\n4,5e1,6.25\n",
        "\ufeffA;B;Y\r\n1,5;-2;3\r\n4;5e1;6,25\r\n",
        "Prices, by y\n\na\tb\ty\n1.5\t-2\t3\n\n4\t50\t6.25",
        'y,,\n,,\n"a", "b", "y"\n"1,5",−2,3\n4,50,"6,25"\n,,\n',
        ",a,b,y,\n0,1.5,-2,3,\n1,4,50,6.25,\n",
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    features, labels = read_table(tmp_path / "t.csv", "y")
    assert (features.tolist(), labels.tolist()) == ([[1.5, -2], [4, 50]], [3, 6.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n1,2\n,3\n", "column 'a' .* has no value on line 3"),
        ("a,y\n1,2\nred,3\n", "column 'a' .* holds 'red' on line 3"),
        ("a;y\n1,234;2\n", "could be a decimal or a thousands comma"),
        ("a;y\n1,5;2.5\n", "holds '2.5' on line 2"),
        ("a,y\n1,5,2,5\n", "more values than the header"),
        ("a,price\n1,2\n", "must be one of a, price; got 'y'"),
        ("y,a,Y\n1,2,3\n", "more than one column named 'y'"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "t.csv", "y")


def test_text_can_be_left_out_or_be_a_two_class_target(tmp_path):
    (tmp_path / "t.csv").write_text("name,a,sick\nAl,1,Yes\nBo,2,no\nCy,3,yes\n")
    features, labels = read_table(tmp_path / "t.csv", "sick", ignore=["name"], classes=True)
    assert (features.tolist(), labels.tolist()) == ([[1], [2], [3]], [1, 0, 1])


@pytest.mark.parametrize("ridge", [0, 1e-8])
def test_columns_that_a_split_or_a_subsample_misses_are_safe_in_float32(ridge):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((60, 2)), np.eye(60)[:, :3]])
    model = jc.LinearRegression.from_data(X, X[:, 0] + rng.standard_normal(60), ridge=ridge)
    options = {"regimes": ["keep-real:1", "subsample"], "rounds": 2, "seeds": 64}
    single, double = (
        jc.trajectories(model, dtype=dtype, **options)["test_loss"]
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(single, double, rtol=2e-3)
