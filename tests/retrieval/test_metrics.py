import numpy as np
import pytest
from fastreid.evaluation.rank import eval_market1501
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_curve
from support import generate_clustered_features

from v2e.errors import DatasetError, InvalidArgumentError
from v2e.retrieval import evaluate, similarity
from v2e.retrieval.metrics import GroundTruth, find_accepted_matches, score_blocks


def compute_reference_scores(distances, query_ids, gallery_ids, query_cameras, gallery_cameras):
    """Return (AP, INP, first rank) of each query with a match, by a full sort that ranks tied negatives first."""
    scores = []
    for row, query_id, query_camera in zip(distances, query_ids, query_cameras):
        candidates = [
            (distance, identity == query_id)
            for distance, identity, camera in zip(row, gallery_ids, gallery_cameras)
            if (identity, camera) != (query_id, query_camera)
        ]
        ranks = [rank for rank, (_, is_match) in enumerate(sorted(candidates), 1) if is_match]
        if ranks:
            precisions = [hit_count / rank for hit_count, rank in enumerate(ranks, 1)]
            scores.append((np.mean(precisions), len(ranks) / ranks[-1], ranks[0]))
    return np.array(scores)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 40))
def test_scores_match_full_sort_with_many_ties(seed, query_count, gallery_count):
    rng = np.random.default_rng(seed)
    distances = rng.integers(5, size=(query_count, gallery_count)).astype(np.float32)
    labels = [rng.integers(3, size=size) for size in (query_count, gallery_count, query_count, gallery_count)]
    expected = compute_reference_scores(distances, *labels)
    assume(len(expected))
    scores = score_blocks(np.array_split(-distances, 2), GroundTruth(*labels))
    assert (scores.mAP, scores.mINP) == pytest.approx(expected[:, :2].mean(0))
    assert scores.cmc == pytest.approx([(expected[:, 2] <= k).mean() for k in range(1, 51)])
    assert scores.queries_without_match == query_count - len(expected)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_blockwise_evaluate_matches_upstream(metric, monkeypatch):
    monkeypatch.setattr(similarity, "MAX_BLOCK_BYTES", 4 * 300 * 7)
    rng = np.random.default_rng(0)
    query, query_ids, query_cameras = generate_clustered_features(rng, 40)
    gallery, gallery_ids, gallery_cameras = generate_clustered_features(rng, 300)
    labels = (query_ids, gallery_ids, query_cameras, gallery_cameras)
    original_gallery = gallery.copy()
    cmc, precisions, penalties = eval_market1501(cdist(query, gallery, metric), *labels, 50)
    scores = evaluate(query, gallery, *labels, metric=metric)
    assert (scores.mAP, scores.mINP) == pytest.approx((np.mean(precisions), np.mean(penalties)), abs=1e-6)
    assert scores.cmc == pytest.approx(cmc, abs=1e-6)
    assert (gallery == original_gallery).all()


@pytest.mark.parametrize("match_index", [0, 17, 39])
def test_ties_do_not_depend_on_gallery_order(match_index):
    gallery_ids = np.insert(np.zeros(39, int), match_index, 1)
    assert evaluate(np.ones((1, 4)), np.ones((40, 4)), [1], gallery_ids, [0], np.ones(40)).mAP == 1 / 40


def test_evaluate_accepts_string_labels_and_excludes_unmatched_query():
    scores = evaluate([[1, 0], [0, 1]], [[1, 0.1], [0, 1]], ["ann", "cy"], ["ann", "bo"], ["a", "a"], ["b", "b"])
    assert (scores.mAP, scores.cmc[49], scores.queries_without_match) == (1, 1, 1)


@pytest.mark.parametrize(
    ("gallery", "gallery_ids", "error_type", "pattern"),
    [
        ([[1, 0], [np.nan, 0]], [1, 2], InvalidArgumentError, "rows 1"),
        ([[1, 0], [0, 1]], [2, 3], DatasetError, "true match"),
        ([[1, 0, 0], [0, 1, 0]], [1, 2], InvalidArgumentError, "2 dimensions"),
        ([[1, 0]], [1, 2], InvalidArgumentError, "gallery_ids"),
    ],
)
def test_evaluate_rejects_invalid_gallery(gallery, gallery_ids, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        evaluate([[1, 0]], gallery, [1], gallery_ids, [0], [1, 1])


def test_evaluate_rejects_unknown_metric():
    with pytest.raises(InvalidArgumentError, match="manhattan"):
        evaluate([[1, 0]], [[1, 0]], [1], [1], [0], [1], metric="manhattan")


def test_true_positive_rates_match_sklearn_roc():
    rng = np.random.default_rng(1)
    query, query_ids, query_cameras = generate_clustered_features(rng, 60)
    gallery, gallery_ids, gallery_cameras = generate_clustered_features(rng, 400)
    is_match = query_ids[:, None] == gallery_ids
    is_valid = ~(is_match & (query_cameras[:, None] == gallery_cameras))
    similarities = -cdist(query, gallery, "cosine")
    fpr, tpr, _ = roc_curve(is_match[is_valid], similarities[is_valid], drop_intermediate=False)
    ground_truth = GroundTruth(query_ids, gallery_ids, query_cameras, gallery_cameras)
    fpr_limits = (1e-4, 1e-2, 0.3)
    _, is_accepted = find_accepted_matches(
        lambda: similarity.iterate_similarity_blocks(query, gallery), ground_truth, fpr_limits
    )
    assert is_accepted.mean(1) == pytest.approx([tpr[fpr <= limit].max() for limit in fpr_limits])
