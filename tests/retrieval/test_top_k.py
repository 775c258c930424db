import numpy as np
import pytest

from v2e.retrieval.top_k import MIN_HEAP_ROWS, find_stable_top_k, find_top_k


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("row_count", [1, MIN_HEAP_ROWS])
@pytest.mark.parametrize("k", [3, 50])
def test_top_k_matches_full_sort(k, row_count, is_sorted):
    scores = np.random.default_rng(0).standard_normal((row_count, 20), np.float32)
    values, columns = find_top_k(scores, k, is_sorted=is_sorted)
    np.testing.assert_array_equal(values, np.take_along_axis(scores, columns, 1))
    np.testing.assert_array_equal(values if is_sorted else -np.sort(-values), -np.sort(-scores)[:, :k])


def test_stable_top_k_breaks_ties_by_index():
    assert find_stable_top_k(np.array([1.0, 2, 1, 3, 1]), 4).tolist() == [3, 1, 0, 2]


def test_stable_top_k_returns_only_allowed_indices():
    assert find_stable_top_k(np.array([1.0, 2, 3]), 5, np.array([True, True, False])).tolist() == [1, 0]
