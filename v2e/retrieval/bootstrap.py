"""95% confidence intervals by a cluster bootstrap over identities, since one identity's queries are correlated."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

RESAMPLE_COUNT = 1000
CONFIDENCE_LEVEL = 0.95


class Estimate(NamedTuple):
    """A point estimate and the bounds of its confidence interval."""

    value: float
    low: float
    high: float


class VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: float


class IdentityMean(NamedTuple):
    """A mean, stored as the sum and the count of each identity's values so that identities can be resampled."""

    totals: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, identities: np.ndarray) -> "IdentityMean":
        """Group `values` [N] by the integer labels `identities` [N]. NaN values are excluded."""
        is_valid = ~np.isnan(values)
        return cls(np.bincount(identities, np.where(is_valid, values, 0)), np.bincount(identities, is_valid))

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())

    @property
    def identity_count(self) -> int:
        return int(np.count_nonzero(self.counts))

    def compute_variance(self) -> float:
        """Return the bootstrap variance of the mean."""
        identity_count = self.identity_count
        if identity_count < 2:
            return 0.0
        has_values = self.counts > 0
        counts = self.counts[has_values]
        residuals = self.totals[has_values] - self.mean * counts
        sums = _draw_resamples(identity_count) @ np.stack([residuals, counts], 1).astype(np.float32)
        return float(np.mean(np.square(sums[:, 0] / sums[:, 1]))) * identity_count / (identity_count - 1)

    def estimate_fraction(self, *extra_components: VarianceComponent) -> Estimate:
        """Return the Wilson interval at the effective sample size. It stays within [0, 1] and is never empty."""
        mean = self.mean
        if self.identity_count < 2:
            return Estimate(mean, 0.0, max(1.0, mean))
        variance, quantile = self._combine_variances(extra_components)
        if mean > 1:  # a relative error, not a fraction
            return Estimate(mean, max(0.0, mean - quantile * variance**0.5), mean + quantile * variance**0.5)
        weight = quantile**2 * (variance / (mean * (1 - mean)) if 0 < mean < 1 else 1 / self.identity_count)
        center = mean + weight / 2
        half_width = (weight * mean * (1 - mean) + weight**2 / 4) ** 0.5
        low = (center - half_width) / (1 + weight)
        high = (center + half_width) / (1 + weight)
        return Estimate(mean, min(mean, low), max(mean, high))

    def estimate_signed_mean(self, *extra_components: VarianceComponent) -> Estimate:
        """Return the Student's t interval, for a mean that may be negative."""
        if self.identity_count < 2:
            return Estimate(self.mean, -1.0, 1.0)
        variance, quantile = self._combine_variances(extra_components)
        return Estimate(self.mean, self.mean - quantile * variance**0.5, self.mean + quantile * variance**0.5)

    def _combine_variances(self, extra_components: Sequence[VarianceComponent]) -> tuple[float, float]:
        """Return the total variance, and Student's t quantile at the Welch-Satterthwaite degrees of freedom."""
        from scipy.special import stdtrit  # imported lazily, because loading a model imports this module

        components = [VarianceComponent(self.compute_variance(), self.identity_count - 1), *extra_components]
        variance = sum(component.variance for component in components)
        denominator = sum(component.variance**2 / component.degrees_of_freedom for component in components)
        degrees_of_freedom = variance**2 / denominator if denominator else components[0].degrees_of_freedom
        return variance, float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2))


def estimate_pooled_mean(runs: np.ndarray, identities: np.ndarray) -> Estimate:
    """Return the mean score of one recipe from `runs` [seeds, Q], its per-query scores in [0, 1]."""
    mean = IdentityMean.from_values(runs.mean(0), identities)
    return mean.estimate_fraction(_compute_seed_variance(runs, identities))


def estimate_paired_difference(runs: np.ndarray, baseline: np.ndarray, identities: np.ndarray) -> Estimate:
    """Return `runs` [seeds, Q] minus `baseline` [its seeds, Q], on the same queries and the same resamples."""
    difference = IdentityMean.from_values(runs.mean(0) - baseline.mean(0), identities)
    return difference.estimate_signed_mean(
        _compute_seed_variance(runs, identities), _compute_seed_variance(baseline, identities)
    )


def _compute_seed_variance(runs: np.ndarray, identities: np.ndarray) -> VarianceComponent:
    """Return the variance that the training seed adds to the mean, beyond the bootstrap variance."""
    seed_count = len(runs)
    if seed_count < 2:
        return VarianceComponent(0.0, 1)
    deviations = [IdentityMean.from_values(run - runs.mean(0), identities) for run in runs]
    between_seeds = sum(deviation.mean**2 for deviation in deviations) / (seed_count - 1)
    within_seeds = sum(deviation.compute_variance() for deviation in deviations) / (seed_count - 1)
    return VarianceComponent(max(0.0, between_seeds - within_seeds) / seed_count, seed_count - 1)


@lru_cache(4)
def _draw_resamples(identity_count: int) -> np.ndarray:
    """Return [RESAMPLE_COUNT, identity_count]: how often each identity is drawn. A fixed seed makes it reproducible."""
    shape = (RESAMPLE_COUNT, identity_count)
    draws = np.random.default_rng(0).integers(identity_count, size=shape)
    draws += identity_count * np.arange(RESAMPLE_COUNT)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(shape).astype(np.float32)
