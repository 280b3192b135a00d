"""The Gaussian family's parameters and exact results."""

from typing import Any

import numpy as np
from scipy.special import digamma

from jaxcollapse import theory
from jaxcollapse.form import Form
from jaxcollapse.models.base import Exact, Model
from jaxcollapse.models.gaussian.frames import Factors, Moments
from jaxcollapse.models.gaussian.line import Line
from jaxcollapse.models.gaussian.points import Points
from jaxcollapse.parameters import one_of, option, real, whole
from jaxcollapse.regimes import Decay, Regime, Window


class Gaussian(Model):
    """A Gaussian with its mean and full covariance refitted every round."""

    metrics = ("mean_error", "variance_ratio", "log_det_ratio", "wasserstein")

    dim: int = option(1, whole(1, 10_000), "The dimension.")
    samples: int = option(100, whole(2, 10**9), "The number of samples in a batch.")
    unbiased: bool = option(False, one_of(False, True), "Apply Bessel's correction.")
    temperature: float = option(1.0, real(1e-3, 1e3), "Multiplies the covariance when sampling.")

    def form(self, regime: Regime, rounds: int) -> Form:
        dim, samples = self.dim, self.samples
        # New real data leave the subspace that the frame of a singular fit spans.
        if regime.needs_rows or (samples <= dim and regime.fresh_share is not None):
            return Points(dim, samples, self.temperature, self.unbiased)
        bessel = np.sqrt(theory.bessel(regime, rounds, samples)) if self.unbiased else None
        if dim == 1 and samples >= 8:  # With fewer, a variance can be lost to cancellation.
            return Line(float(samples), self.temperature, bessel)
        kind = Factors if regime.newest_only else Moments
        return kind(dim, min(dim, samples - 1), float(samples), self.temperature, bessel)

    def theory(self, regime: Regime, rounds: int) -> dict[str, Exact]:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            known = self._replace_theory if regime.newest_only else self._pooled_theory
            exact = known(regime, rounds)
        if self.samples <= self.dim and regime.fresh_share is None:
            exact["log_det_ratio"] = Exact(-np.inf)
        return exact

    def _replace_theory(self, regime: Regime, rounds: int) -> dict[str, Exact]:
        """Each round multiplies the covariance by an independent Wishart matrix."""
        dim, samples = self.dim, self.samples * regime.batch_sizes(rounds)
        freedom = samples - 1
        heat = np.append(1, np.full(rounds - 1, self.temperature))
        gain = heat / (samples - self.unbiased)
        # In logarithms, because a long collapse leaves even float64's range.
        ratio = np.cumsum(np.log(gain * freedom))
        fast, slow = np.cumsum(np.log1p([2 / freedom, -1 / freedom]), axis=1)

        # The mean takes Gaussian steps, whose variances are exp(steps) on average.
        steps = np.append(0, ratio[:-1]) + np.log(heat / samples)
        coupling = np.logaddexp.accumulate(steps + np.append(0, fast[:-1]))
        fourth = np.cumsum(
            np.exp(steps + coupling) + np.exp(steps + np.append(-np.inf, coupling[:-1]))
        )
        error = dim * np.cumsum(np.exp(steps))

        distinct, where = np.unique(freedom, return_inverse=True)
        logs = sum(digamma((distinct - j) / 2) for j in range(dim))
        return {
            "mean_error": Exact(error, np.sqrt(dim * (dim + 2) * fourth - error**2)),
            "variance_ratio": self._ratio(ratio, fast, slow),
            "log_det_ratio": Exact(np.cumsum(np.take(logs, where) + dim * np.log(2 * gain))),
        }

    def _pooled_theory(self, regime: Regime, rounds: int) -> dict[str, Exact]:
        error, ratio = theory.spreads(regime, rounds, self.samples, self.unbiased, self.temperature)
        noise: Any = np.nan
        if isinstance(regime, Window | Decay) and self.temperature == 1:
            # These collapse as replace does. To first order in 1/samples, only the pace differs.
            noise = theory.growth(regime, rounds) / self.samples
        return {
            "mean_error": Exact(self.dim * error),
            "variance_ratio": self._ratio(np.log(ratio), 2 * noise, -noise),
        }

    def _ratio(self, mean: np.ndarray, fast: Any, slow: Any) -> Exact:
        """From logs: of the mean, and of how (tr Σ)² + 2 tr Σ² and (tr Σ)² − tr Σ² outgrow it."""
        share = (self.dim + 2) / (3 * self.dim)
        square = share * np.exp(2 * mean + fast) + (1 - share) * np.exp(2 * mean + slow)
        return Exact(np.exp(mean), np.sqrt(square - np.exp(2 * mean)))
