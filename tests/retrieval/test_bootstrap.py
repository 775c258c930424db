"""Confidence intervals on simulated identities, whose true mean scores are known."""

import numpy as np
import pytest
from scipy.special import expit

from v2e.retrieval.bootstrap import IdentityMean, estimate_paired_difference, estimate_pooled_mean

TRIAL_COUNT = 1000


def simulate_scores(rng, identity_count, mean_logit=1.0, model_count=1, seed_std=0.0):
    """Return scores [models, Q] in [0, 1] and each query's identity. Identities vary in difficulty and query count."""
    identities = np.repeat(np.arange(identity_count), rng.integers(1, 9, identity_count))
    model_noise = rng.normal(0, 0.7, (model_count, identity_count))[:, identities]
    model_noise += rng.normal(0, 1, (model_count, len(identities)))
    identity_effects = rng.normal(0, 1.5, identity_count)[identities]
    seed_effects = rng.normal(0, seed_std, (model_count, 1))
    return expit(mean_logit + identity_effects + model_noise + seed_effects), identities


def convert_to_metric(values, metric):
    return values if metric == "mAP" else (values > 0.3).astype(float)


@pytest.mark.parametrize("identity_count", [40, 300])
@pytest.mark.parametrize("metric", ["mAP", "Rank-1"])
def test_interval_coverage_is_95_percent(metric, identity_count):
    rng = np.random.default_rng(0)
    true_mean = convert_to_metric(simulate_scores(rng, 400_000)[0], metric).mean()
    trials = (simulate_scores(rng, identity_count) for _ in range(TRIAL_COUNT))
    estimates = (
        IdentityMean.from_values(convert_to_metric(values[0], metric), identities).estimate_fraction()
        for values, identities in trials
    )
    assert 0.93 <= np.mean([low <= true_mean <= high for _, low, high in estimates]) <= 0.97


@pytest.mark.parametrize(("seed_count", "seed_std"), [(1, 0.0), (4, 0.3)])
def test_paired_difference_has_5_percent_false_positive_rate(seed_count, seed_std):
    rng = np.random.default_rng(0)
    trials = (simulate_scores(rng, 100, model_count=2 * seed_count, seed_std=seed_std) for _ in range(TRIAL_COUNT))
    differences = (
        estimate_paired_difference(values[:seed_count], values[seed_count:], identities)
        for values, identities in trials
    )
    assert 0.03 <= np.mean([low > 0 or high < 0 for _, low, high in differences]) <= 0.07


def test_variance_matches_naive_cluster_bootstrap():
    rng = np.random.default_rng(0)
    (values,), identities = simulate_scores(rng, 60)
    clusters = [values[identities == identity] for identity in range(60)]
    means = [np.concatenate([clusters[index] for index in rng.integers(60, size=60)]).mean() for _ in range(3000)]
    assert IdentityMean.from_values(values, identities).compute_variance() == pytest.approx(np.var(means), rel=0.15)


def test_duplicate_queries_do_not_narrow_interval():
    (values,), identities = simulate_scores(np.random.default_rng(0), 50)
    expected = IdentityMean.from_values(values, identities).estimate_fraction()
    actual = IdentityMean.from_values(values.repeat(9), identities.repeat(9)).estimate_fraction()
    assert actual == pytest.approx(expected)


def test_perfect_score_has_nonempty_interval_and_ignores_nan():
    estimate = estimate_pooled_mean(np.array([[1.0] * 100 + [np.nan]]), np.arange(101))
    assert estimate == pytest.approx((1, 0.962, 1), abs=1e-3)
