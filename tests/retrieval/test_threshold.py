import numpy as np
import pytest
from scipy.spatial.distance import cdist

from v2e.retrieval.threshold import fit_match_threshold

IDENTITIES = np.repeat(np.arange(120), 5)


@pytest.fixture
def clustered_embeddings():
    rng = np.random.default_rng(2)
    return (rng.normal(size=(120, 32))[IDENTITIES] + 0.5 * rng.normal(size=(600, 32))).astype(np.float32)


def test_false_match_rate_generalizes_to_unseen_identities(clustered_embeddings):
    threshold = fit_match_threshold(clustered_embeddings[:300], IDENTITIES[:300])
    unseen = clustered_embeddings[300:]
    impostor_distances = cdist(unseen, unseen, "cosine")[IDENTITIES[300:, None] != IDENTITIES[300:]]
    assert 0.005 < np.mean(impostor_distances <= threshold.distance) < 0.02


def test_too_few_identities_give_no_threshold(clustered_embeddings):
    assert fit_match_threshold(clustered_embeddings[:20], IDENTITIES[:20]) is None
