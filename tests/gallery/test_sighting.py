"""The fields that give the layout of a sighting's boxes and the type of a hit's distance."""

import numpy as np
from synthetic_video import THREE_PEDESTRIANS, get_true_boxes, write_video_with_tracks

from v2e import Gallery


def test_video_sighting_has_frame_indices_and_xyxy_boxes(index_sources, tmp_path):
    video, mot_file = write_video_with_tracks(tmp_path / "videos/gate.mp4")
    sighting = index_sources(video, tracks=mot_file).sighting(2)
    true_boxes = get_true_boxes(THREE_PEDESTRIANS[1])
    expected_boxes = [[left, top, left + width, top + height] for _, left, top, width, height in true_boxes]
    np.testing.assert_array_equal(sighting.frame_indices, np.arange(11, 61), strict=True)
    np.testing.assert_array_equal(sighting.boxes_xyxy, expected_boxes)


def test_image_sighting_has_no_boxes(index_sources, image_directory):
    sighting = index_sources(image_directory).sighting(1)
    assert sighting.frame_indices is None
    assert sighting.boxes_xyxy is None


def test_distance_type_depends_on_query(model, image_directory, crops, tmp_path):
    gallery = Gallery.build(tmp_path / "gallery", image_directory, model)
    hits_by_type = {
        "cosine": gallery.search(crops[0]),
        "reranked": gallery.search(crops[0], rerank=True),
        "cosine_with_text": gallery.search(crops[0], description="a woman"),
        "reranked_with_text": gallery.search(crops[0], description="a woman", rerank=True),
        "attributes": gallery.describe("a woman"),
    }
    for expected_type, hits in hits_by_type.items():
        assert {hit.distance_type for hit in hits} == {expected_type}


def test_default_model_reports_text_distances(hub, crops, tmp_path):
    gallery = Gallery.build(tmp_path / "gallery", crops[:4], adapt=False)
    assert {hit.distance_type for hit in gallery.describe("a red coat")} == {"text"}
