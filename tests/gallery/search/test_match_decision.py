"""A gallery's thresholds and match decisions, on simulated cameras."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pixel_model import PixelModel, write_camera_images, write_images

from v2e import Gallery
from v2e.gallery.storage.store import open_store
from v2e.retrieval.adaptation.camera_adaptation import ImpostorQuantiles
from v2e.structures.threshold import MatchThreshold

CUSTOM_THRESHOLD = MatchThreshold(distance=0.3, false_match_rate=0.01, identity_count=20, source="staff")


@pytest.mark.parametrize("images_per_camera", [1, 30])
def test_five_identities_get_raw_distances_and_no_decision(images_per_camera, index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, 5, images_per_camera))
    hits = gallery.search(gallery.sighting(1), top=999)
    embeddings = PixelModel().embed([gallery.sighting(1).path, *(hit.path for hit in hits)])
    np.testing.assert_allclose([hit.distance for hit in hits], 1 - embeddings[1:] @ embeddings[0], atol=1e-5)
    assert {hit.same_person for hit in hits} == {None}
    assert gallery.compare(hits[0].path, hits[1].path).same_person is None
    assert "too little data" in hits.verdict


@pytest.mark.parametrize(("identity_count", "images_per_camera"), [(150, 1), (80, 6)])
def test_false_match_rate_holds_for_unseen_identities(identity_count, images_per_camera, index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, identity_count, images_per_camera))
    unseen_directories = write_camera_images(tmp_path / "unseen", 70, first_identity=1000)
    paths = [path for directory in unseen_directories for path in sorted(directory.iterdir())]
    with open_store(gallery.directory) as store:
        adaptation = store.load_camera_adaptation()
    raw_embeddings = PixelModel().embed(paths)
    embeddings = adaptation.adapt_embeddings(raw_embeddings, adaptation.predict_cameras(raw_embeddings))
    distances = 1 - embeddings[:70] @ embeddings[70:].T
    is_match = np.eye(70, dtype=bool)
    comparison = gallery.compare(paths[0], paths[70])
    assert comparison.distance == pytest.approx(distances[0, 0], abs=1e-5)
    assert comparison.same_person is True
    assert "1%" in comparison.decision_text
    assert "the gallery gallery" in comparison.decision_text
    is_accepted = distances <= comparison.calibration["threshold"]
    assert 0.005 <= np.mean(is_accepted[~is_match]) <= 0.02
    assert np.mean(is_accepted[is_match]) > 0.95


def test_search_threshold_corrects_for_identity_count(index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, 300))
    impostor_queries = write_camera_images(tmp_path / "unseen", 40, cameras=["gate"], first_identity=1000)
    impostor_results = gallery.search_each(impostor_queries)
    assert np.mean([any(hit.looks_alike for hit in hits) for hits in impostor_results]) > 0.9
    assert np.mean([any(hit.same_person for hit in hits) for hits in impostor_results]) < 0.1
    assert np.mean([hits.verdict.startswith("Nobody is close") for hits in impostor_results]) > 0.4
    genuine_results = [gallery.search(sighting) for sighting in gallery.sightings()[:40]]
    assert np.mean([[hit.same_person for hit in hits] == [True] + [False] * 9 for hits in genuine_results]) > 0.9
    assert 'marked "same"' in str(genuine_results[0])


def test_small_gallery_uses_custom_threshold(tmp_path):
    paths = write_images(tmp_path, 3)
    gallery = Gallery.build(tmp_path / "gallery", paths, PixelModel(calibration=CUSTOM_THRESHOLD))
    assert [hit.same_person for hit in gallery.search(paths[0])] == [True, False, False]
    assert "in staff" in gallery.compare(*paths[:2]).decision_text


def test_small_gallery_ignores_public_benchmark_threshold(tmp_path):
    paths = write_images(tmp_path, 3)
    model = PixelModel(calibration=replace(CUSTOM_THRESHOLD, is_public=True))
    gallery = Gallery.build(tmp_path / "gallery", paths, model)
    assert gallery.search(paths[0])[0].same_person is None
    assert gallery.compare(*paths[:2]).same_person is None


def test_whole_frame_gets_no_decision(index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, 60))
    frame = Image.open(gallery.sighting(1).path).resize((768, 576))
    for comparison in (gallery.compare(frame, frame), PixelModel(calibration=CUSTOM_THRESHOLD).compare(frame, frame)):
        assert comparison.same_person is None
        assert "whole frame" in comparison.decision_text
    assert gallery.search(frame)[0].same_person is None


def test_lower_false_match_rate_gives_stricter_threshold():
    thresholds = [ImpostorQuantiles(0.2, 0.4).compute_threshold(rate) for rate in (0.1, 0.01, 1e-4, 1e-9)]
    assert thresholds[:2] == pytest.approx([0.8, 0.6])
    assert thresholds[1] > thresholds[2] > thresholds[3] > 0
