import numpy as np
import pytest
from fastreid.evaluation.rerank import re_ranking
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from support import generate_clustered_features

from v2e.errors import InvalidArgumentError
from v2e.retrieval import rerank, similarity


@given(
    st.integers(0, 10**6),
    st.integers(3, 70),
    st.integers(1, 21),
    st.integers(1, 7),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from(["cosine", "euclidean"]),
)
def test_sparse_reranking_matches_upstream_dense(seed, gallery_count, k1, k2, lambda_value, metric):
    rng = np.random.default_rng(seed)
    query = generate_clustered_features(rng, 7)[0]
    gallery = generate_clustered_features(rng, gallery_count)[0]
    distances = [cdist(*pair, metric) for pair in ((query, gallery), (query, query), (gallery, gallery))]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(similarity, "MAX_BLOCK_BYTES", 4 * gallery_count * 5)
        actual = rerank(query, gallery, k1, k2, lambda_value, metric)
    np.testing.assert_allclose(actual, re_ranking(*distances, k1, k2, lambda_value), atol=1e-5)


def test_exact_duplicates_give_finite_distances():
    assert np.isfinite(rerank(np.ones((3, 4)), np.ones((40, 4)))).all()


def test_rerank_rejects_unknown_metric():
    with pytest.raises(InvalidArgumentError, match="manhattan"):
        rerank(np.eye(3), np.eye(3), metric="manhattan")
