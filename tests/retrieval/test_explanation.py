import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from v2e.retrieval.explanation import ExplanationAccumulator, compute_explanation_precision


def test_explanation_precision_matches_worked_example():
    result = compute_explanation_precision(np.array([[0.4, 0.3, 0.2, 0.1]]), np.array([[True, False, True, False]]))
    assert np.ravel(result) == pytest.approx([0.833333333333] * 2)


def test_accumulator_matches_loop_over_pairs():
    rng = np.random.default_rng(0)
    parts = rng.random((200, 6))
    exclusive = rng.random((200, 6)) < 0.3
    variance = rng.random(6)
    distances = parts.sum(1) / 1.1
    distances[0] = 0  # ADRE skips it
    accumulator = ExplanationAccumulator(variance)
    for chunk in np.array_split(np.arange(200), 3):
        accumulator.add_pairs(distances[chunk], parts[chunk], exclusive[chunk])
    actual = {name: metric.mean for name, metric in accumulator.compute_means().items()}

    mixed_pairs = [(scores, mask) for scores, mask in zip(parts, exclusive) if 0 < mask.sum() < 6]
    expected_by_metric = {
        "ADRE": 0.1,
        "Differing share": [scores[mask].sum() / scores.sum() for scores, mask in mixed_pairs],
        "Differing share blind": [variance @ mask / variance.sum() for _, mask in mixed_pairs],
        "Differing share random": [mask.mean() for _, mask in mixed_pairs],
        "X-mAP_e": [average_precision_score(mask, scores) for scores, mask in mixed_pairs],
        "X-mAP_c": [average_precision_score(~mask, -scores) for scores, mask in mixed_pairs],
        "X-mAP_e blind": [average_precision_score(mask, variance) for _, mask in mixed_pairs],
    }
    for name, expected in expected_by_metric.items():
        assert actual[name] == pytest.approx(np.mean(expected)), name


def test_tied_contributions_score_at_random_baseline():
    exclusive = np.tile([True, False, False, False], (200_000, 1))
    accumulator = ExplanationAccumulator(np.ones(4))
    accumulator.add_pairs(np.ones(len(exclusive)), np.full(exclusive.shape, 0.25), exclusive)
    means = accumulator.compute_means()
    expected = np.mean([1, 1 / 2, 1 / 3, 1 / 4])
    assert means["X-mAP_e"].mean == pytest.approx(expected, abs=0.06)
    assert means["X-mAP_e random"].mean == pytest.approx(expected, abs=0.06)
