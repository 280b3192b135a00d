"""The Gaussian family's parameters and exact results."""

import numpy as np
from scipy.special import digamma

from jaxcollapse import theory
from jaxcollapse.form import Form
from jaxcollapse.models.base import Exact, Model
from jaxcollapse.models.gaussian.frames import Factors, Moments
from jaxcollapse.models.gaussian.line import Line
from jaxcollapse.models.gaussian.points import Points
from jaxcollapse.parameters import one_of, option, real, whole
from jaxcollapse.regimes import Regime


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
        bessel = None
        if self.unbiased:
            pooled = samples * theory.effective_batches(regime, rounds)
            bessel = np.sqrt(pooled / (pooled - 1))
        if dim == 1 and samples >= 8:  # With fewer, a variance can be lost to cancellation.
            return Line(float(samples), self.temperature, bessel)
        kind = Factors if regime.newest_only else Moments
        return kind(dim, min(dim, samples - 1), float(samples), self.temperature, bessel)

    def theory(self, regime: Regime, rounds: int) -> dict[str, Exact]:
        exact = self._replace_theory(regime.batch_sizes(rounds)) if regime.newest_only else {}
        if not self.unbiased and self.temperature == 1 and not exact:
            lost = theory.growth(regime, rounds, 1 / self.samples) / self.samples
            kept = theory.kept_spread(regime, rounds, self.samples)
            exact = {"mean_error": Exact(self.dim * lost), "variance_ratio": Exact(kept)}
        if self.samples <= self.dim and regime.fresh_share is None:
            exact["log_det_ratio"] = Exact(-np.inf)
        return exact

    def _replace_theory(self, sizes: np.ndarray) -> dict[str, Exact]:
        """Each round multiplies the covariance by an independent Wishart matrix."""
        dim, samples = self.dim, self.samples * sizes
        freedom = samples - 1
        heat = np.append(1, np.full(len(sizes) - 1, self.temperature))
        gain = heat / (samples - self.unbiased)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            ratio = np.cumprod(gain * freedom)
            # These two combinations of E(tr Σ)² and E tr Σ² each grow by a plain factor.
            fast = np.cumprod(gain**2 * freedom * (freedom + 2)) * (dim + 2) / (3 * dim)
            slow = np.cumprod(gain**2 * freedom * (freedom - 1)) * 2 * (dim - 1) / (3 * dim)
            drift = dim * np.cumsum(np.append(1, ratio[:-1]) * heat / samples)
            distinct, where = np.unique(freedom, return_inverse=True)
            logs = sum(digamma((distinct - j) / 2) for j in range(dim))
            return {
                "mean_error": Exact(drift),
                "variance_ratio": Exact(ratio, np.sqrt(fast + slow - ratio**2)),
                "log_det_ratio": Exact(np.cumsum(np.take(logs, where) + dim * np.log(2 * gain))),
            }
