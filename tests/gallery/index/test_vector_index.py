"""Exact and IVF search, against a full sort."""

import numpy as np
import pytest
from pixel_model import write_camera_images
from support import generate_clustered_features

from v2e.gallery.index import ivf, vector_index
from v2e.gallery.index.vector_cache import build_cache, extend_cache, open_cache
from v2e.gallery.index.vector_index import ROW_DTYPE, Segment, VectorIndex
from v2e.gallery.ingest import refit
from v2e.retrieval import top_k
from v2e.retrieval.similarity import l2_normalize


def create_segment(embeddings, first_id=1):
    rows = np.zeros(len(embeddings), ROW_DTYPE)
    rows["id"] = first_id + np.arange(len(embeddings))
    return Segment(rows, embeddings)


@pytest.mark.parametrize("min_heap_rows", [1, 99], ids=["heap", "argpartition"])
@pytest.mark.parametrize("allowed_fraction", [1, 0.5, 0.05, 0.001])
def test_exact_search_over_segments_equals_full_sort(allowed_fraction, min_heap_rows, monkeypatch):
    monkeypatch.setattr(top_k, "MIN_HEAP_ROWS", min_heap_rows)
    monkeypatch.setattr(vector_index, "MAX_BLOCK_ROWS", 50)
    rng = np.random.default_rng(0)
    embeddings = l2_normalize(rng.standard_normal((2000, 8), np.float32))
    queries = l2_normalize(rng.standard_normal((5, 8), np.float32))
    index = VectorIndex(create_segment(embeddings[:1500]), [3, 4], [create_segment(embeddings[1500:], 1501)])
    allowed = index.is_live & (rng.random(2000) < allowed_fraction)
    expected = np.argsort(np.where(allowed, -queries @ embeddings.T, np.inf))[:, : min(10, allowed.sum())]
    assert index.find_neighbors(queries, 10, allowed).positions.tolist() == expected.tolist()
    assert not index.is_live[[2, 3]].any()


def test_ivf_index_finds_true_neighbors_with_exact_similarities(tmp_path, monkeypatch):
    monkeypatch.setattr(ivf, "MIN_SCANNED_VECTORS", 100)
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(96, 32)))[0].T.astype(np.float32)
    embeddings = l2_normalize(generate_clustered_features(rng, 20_000, 32, identity_count=400)[0] @ basis)
    queries = l2_normalize(generate_clustered_features(rng, 100, 32, identity_count=400)[0] @ basis)
    quantizer = ivf.IVFQuantizer.fit(embeddings[:5000], 19_000)
    cache = build_cache(tmp_path, [create_segment(embeddings[:19_000])], quantizer)
    cache = extend_cache(tmp_path, cache, [create_segment(embeddings[19_000:], 19_001)])
    segment = open_cache(tmp_path, cache)
    assert segment.ivf_index.projected_embeddings.shape == (20_000, 64)
    assert segment.ivf_index.quantizer.max_scanned_vectors[-1] < 5000
    index = VectorIndex(segment, [], [])
    true_similarities = queries @ embeddings.T
    for allowed in (index.is_live, rng.random(20_000) < 0.3, embeddings[:, 0] > 0.03):
        similarities, positions = index.find_neighbors(queries, 10, allowed)
        true_ranking = np.argsort(np.where(allowed, -true_similarities, 9))
        assert allowed[positions].all()
        assert (true_ranking[:, :10, None] == positions[:, None]).any(2).mean() >= 0.95
        np.testing.assert_allclose(similarities, np.take_along_axis(true_similarities, positions, 1), atol=1e-5)
    assert sorted(index.find_neighbors(queries[:1], 20_000, index.is_live).positions[0]) == list(range(20_000))


def test_ivf_search_scans_fraction_of_gallery_with_high_recall(index_sources, tmp_path, monkeypatch, probed_row_counts):
    monkeypatch.setattr(refit, "MIN_CACHED_SIGHTINGS", 1)
    monkeypatch.setattr(refit, "MIN_IVF_SIGHTINGS", 100)
    monkeypatch.setattr(ivf, "MIN_SCANNED_VECTORS", 100)
    gallery = index_sources(*write_camera_images(tmp_path, 80, images_per_camera=15))
    queries = [sighting.path for sighting in gallery.sightings()[::60]]
    exact_results = gallery.search_each(queries, exact=True)
    assert probed_row_counts == []
    approximate_results = gallery.search_each(queries)
    assert len(probed_row_counts) == len(queries)
    assert max(probed_row_counts) < len(gallery) / 2
    overlap_counts = [
        len({hit.id for hit in exact_hits} & {hit.id for hit in approximate_hits})
        for exact_hits, approximate_hits in zip(exact_results, approximate_results)
    ]
    assert np.mean(overlap_counts) / 10 >= ivf.TARGET_RECALL
