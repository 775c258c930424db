import numpy as np
import pytest
import torch
from fastreid.evaluation.query_expansion import aqe
from support import generate_clustered_features

from v2e.retrieval import expand_queries


def test_query_expansion_matches_upstream():
    rng = np.random.default_rng(0)
    query = generate_clustered_features(rng, 20)[0]
    gallery = generate_clustered_features(rng, 200)[0]
    expected_pair = aqe(torch.from_numpy(query), torch.from_numpy(gallery), qe_times=2, qe_k=5, alpha=3.0)
    for actual, expected in zip(expand_queries(query, gallery, 5, 3.0, rounds=2), expected_pair):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_query_expansion_ignores_neighbors_with_negative_cosine():
    query, gallery = expand_queries([[1, 0]], [[-1, 0.1], [-1, -0.1]], k=3, alpha=2.5)
    assert np.isfinite(gallery).all()
    assert query[0] == pytest.approx([1 / 3, 0])
