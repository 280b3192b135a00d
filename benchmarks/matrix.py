"""Every model under every regime, cold and warm: python benchmarks/matrix.py

Each entry is the first call's extra seconds, then the warm microseconds a seed-round at the
small size, then the same with ten times the rounds.
"""

from sklearn.datasets import load_breast_cancer, load_diabetes
from timing import heading, ours, row, seconds

import jaxcollapse as jc

REGIMES = ["replace", "replace-multiple", "accumulate", "window:4", "decay:0.8", "keep-real:0.2"]
REGIMES += ["fresh-real:0.4", "subsample"]
SEEDS, ROUNDS = 512, 24


def entry(model, regime):
    if "fresh" in regime and hasattr(model, "data"):
        return "refused"
    short, long = (ours(model, regime, rounds) for rounds in (ROUNDS, 10 * ROUNDS))
    cold, warm, _, longer = (
        seconds(lambda run=run: run(SEEDS)) for run in (short, short, long, long)
    )
    each = 1e6 / SEEDS / ROUNDS
    return f"{cold - warm:.1f} s, {warm * each:.2g}, {longer * each / 10:.2g}"


if __name__ == "__main__":
    features, sick = load_breast_cancer(return_X_y=True)
    models = {
        "linear": jc.LinearRegression(6, 70),
        "linear table": jc.LinearRegression.from_data(*load_diabetes(return_X_y=True)),
        "gaussian": jc.Gaussian(5, 70),
        "categorical": jc.Categorical(25, 70),
        "logistic": jc.LogisticRegression(3, 170, ridge=1e-3),
        "logistic table": jc.LogisticRegression.from_data(features[:, :2], sick, ridge=1e-3),
    }
    heading("Regime", *models)
    for regime in REGIMES:
        row(regime, *(entry(model, regime) for model in models.values()))
