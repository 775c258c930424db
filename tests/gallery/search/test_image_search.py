"""Search by image and by sighting, with filters and relevance feedback."""

import json
from datetime import date, datetime

import numpy as np
import pytest
from pixel_model import PixelModel, get_identity, write_camera_images, write_csv, write_image, write_images
from support import build_tiny_config

from v2e import Gallery
from v2e.data.datasets import load_test_sets
from v2e.errors import InvalidArgumentError
from v2e.io.images import list_images
from v2e.retrieval import rerank
from v2e.retrieval.similarity import l2_normalize


def test_search_equals_brute_force(model, crops, datasets, tmp_path):
    Gallery.build(tmp_path, crops, model)
    gallery = Gallery.open(tmp_path, device="cpu")
    queries = list_images(datasets / "AG-ReID.v2/query")[:3]
    embeddings = model.embed(crops)
    query_embeddings = model.embed(queries)
    mean_query = l2_normalize(query_embeddings.sum(0, keepdims=True))[0]
    for hits, distances in [
        *zip(gallery.search_each(queries, top=99), 1 - query_embeddings @ embeddings.T),
        (gallery.search(queries, top=99), 1 - embeddings @ mean_query),
        (gallery.search(queries[0], top=99, rerank=True), rerank(query_embeddings[:1], embeddings)[0]),
    ]:
        assert {hit.path: hit.distance for hit in hits} == pytest.approx(dict(zip(crops, distances)), abs=1e-5)
        assert hits == sorted(hits, key=lambda hit: hit.distance)
    assert len(gallery.search(queries[0])) == 10


def test_search_reproduces_evaluator_rank_1(model, trained_run, tmp_path):
    test_set = load_test_sets(build_tiny_config("unused"))[0]
    identity_by_path = {sample.path: sample.identity for sample in test_set.gallery}
    gallery = Gallery.build(tmp_path, identity_by_path, model)
    results = gallery.search_each([sample.path for sample in test_set.query], top=1)
    rank_1 = np.mean([identity_by_path[hits[0].path] == query.identity for hits, query in zip(results, test_set.query)])
    expected_percent = json.loads((trained_run / "results.json").read_text())[test_set.name]["Rank-1"]
    assert 100 * rank_1 == pytest.approx(expected_percent)


def test_filtered_search_equals_filtering_full_ranking(index_sources, tmp_path, search_mode):
    paths = write_images(tmp_path / "crops", 400)
    rows = [
        (path, ("gate", "Roof", "yard")[index % 3], f"2026-05-{1 + index % 20:02} 12:00")
        for index, path in enumerate(paths)
    ]
    gallery = index_sources(write_csv(tmp_path / "crops.csv", [("path", "camera", "time"), *rows]))
    ranking = gallery.search(paths[0], top=999, exact=True)
    for options, passes_filter in [
        ({"camera": "roof"}, lambda hit: hit.camera == "Roof"),
        ({"camera": ["gate", "yard"]}, lambda hit: hit.camera != "Roof"),
        ({"since": datetime(2026, 5, 5, 12), "until": date(2026, 5, 15)}, lambda hit: 5 <= hit.time.day <= 15),
        ({"camera": "yard", "until": "2026-05-02"}, lambda hit: hit.camera == "yard" and hit.time.day <= 2),
        ({"since": "2027-01-01"}, lambda hit: False),
    ]:
        expected_ids = [hit.id for hit in ranking if passes_filter(hit)]
        assert [hit.id for hit in gallery.search(paths[0], **options)] == expected_ids[:10]
        assert [sighting.id for sighting in gallery.sightings(**options)] == sorted(expected_ids)


def test_unknown_camera_error_suggests_closest_name(index_sources, tmp_path):
    path = write_image(tmp_path / "a.png")
    gallery = index_sources(path, camera="gate")
    with pytest.raises(InvalidArgumentError, match=r"'gates'.*'gate'"):
        gallery.search(path, camera="gates")


def test_filter_rejects_reversed_time_range(index_sources, tmp_path):
    gallery = index_sources(write_image(tmp_path / "a.png"))
    with pytest.raises(InvalidArgumentError, match=r"`until`.*`since`"):
        gallery.sightings(since="2026-05-09", until="2026-05-01")


def test_search_by_sighting_equals_search_by_its_image_without_itself(index_sources, tmp_path, search_mode):
    gallery = index_sources(*write_camera_images(tmp_path, 60))
    sighting = gallery.sightings(camera="roof")[7]
    image_hits = gallery.search(sighting.path, top=6)
    sighting_hits = gallery.search(sighting, top=5)
    assert [hit.id for hit in image_hits] == [sighting.id, *(hit.id for hit in sighting_hits)]
    expected_distances = [hit.distance for hit in sighting_hits]
    assert [hit.distance for hit in image_hits[1:]] == pytest.approx(expected_distances, abs=1e-5)
    assert gallery.search(sighting_hits[0], top=1)[0].id == sighting.id


def test_search_rejects_sighting_of_another_gallery_with_same_id(index_sources, tmp_path):
    other_gallery = Gallery.build(tmp_path / "other", write_images(tmp_path / "b", 2, first_seed=2), PixelModel())
    gallery = index_sources(*write_images(tmp_path / "a", 2))
    with pytest.raises(InvalidArgumentError, match="Sighting 1"):
        gallery.search(other_gallery.sighting(1))


def test_relevance_feedback_excludes_its_sightings_and_moves_query(index_sources, tmp_path):
    gallery = index_sources(*write_camera_images(tmp_path, 40, images_per_camera=3, noise=1.2))
    first, second, *other_positives = [sighting for sighting in gallery.sightings() if get_identity(sighting) == 0]
    negative = next(hit for hit in gallery.search(first) if get_identity(hit) != 0)
    other_negatives = [
        sighting
        for sighting in gallery.sightings()
        if get_identity(sighting) == get_identity(negative) and sighting.id != negative.id
    ]

    def get_distances(query, **options):
        return {hit.id: hit.distance for hit in gallery.search(query, 999, **options)}

    def sum_distances(distance_by_id, sightings):
        return sum(distance_by_id[sighting.id] for sighting in sightings)

    no_feedback = get_distances(first)
    positive_feedback = get_distances([first, second])
    full_feedback = get_distances([first, second], unlike=[negative])
    assert no_feedback.keys() - full_feedback.keys() == {second.id, negative.id}
    assert sum_distances(full_feedback, other_positives) < sum_distances(no_feedback, other_positives)
    assert sum_distances(full_feedback, other_negatives) > sum_distances(positive_feedback, other_negatives)
    assert gallery.compare(first, second).distance == pytest.approx(no_feedback[second.id], abs=1e-5)
