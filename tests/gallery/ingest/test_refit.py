"""The camera adaptation that a gallery fits, on simulated cameras."""

import numpy as np
from pixel_model import get_identity, write_camera_images, write_csv

from v2e.retrieval.adaptation.camera_adaptation import Whitening
from v2e.retrieval.adaptation.fitting import CameraSample, SightingSample, fit_camera_adaptation
from v2e.retrieval.similarity import l2_normalize


def compute_cross_camera_rank_1(gallery):
    queries = gallery.sightings(camera="gate")
    best_hits = [gallery.search(query, 1, camera="roof")[0] for query in queries]
    return np.mean([get_identity(hit) == get_identity(query) for hit, query in zip(best_hits, queries)])


def get_identity_name(path):
    return path.name.partition("_")[0]


def test_adaptation_improves_cross_camera_rank_1(index_sources, tmp_path):
    sources = write_camera_images(tmp_path, 150, camera_bias=1.5, pose_variation=0.4, noise=1.1)
    unadapted_rank_1 = compute_cross_camera_rank_1(index_sources(*sources, adapt=False))
    assert not index_sources(*sources).info().is_adapted
    assert compute_cross_camera_rank_1(index_sources(*sources, adapt=True)) > max(0.9, unadapted_rank_1 + 0.2)


def test_track_labels_reduce_within_identity_distance_for_single_camera(index_sources, tmp_path):
    (directory,) = write_camera_images(tmp_path, 80, images_per_camera=5, cameras=["gate"], pose_variation=0.7)
    queries = sorted(directory.glob("*_4.png"))
    paths = sorted(set(directory.iterdir()) - set(queries))

    def compute_mean_match_distance(get_track):
        rows = [("path", "track"), *((path, get_track(path)) for path in paths)]
        gallery = index_sources(write_csv(tmp_path / "tracks.csv", rows))
        return np.mean([gallery.compare(query, str(query).replace("_4.png", "_0.png")).distance for query in queries])

    untracked_distance = compute_mean_match_distance(lambda path: "")
    assert compute_mean_match_distance(get_identity_name) < 0.8 * untracked_distance


def test_camera_added_later_is_centered(index_sources, tmp_path, search_mode):
    index_sources(*write_camera_images(tmp_path, 200, camera_bias=0.5))
    gallery = index_sources(*write_camera_images(tmp_path, 60, cameras=["yard"], camera_bias=1.0))
    first, second = gallery.sightings(camera="yard")[:2]
    assert gallery.compare(first.path, second.path).distance > 0.75
    assert gallery.search(first, 1)[0].camera != "yard"


def test_gallery_adapts_when_few_directions_dominate_variance(index_sources, tmp_path):
    sources = write_camera_images(tmp_path, 600, cameras=["gate"], camera_bias=0, pose_variation=0.7)
    assert index_sources(*sources).info().is_adapted


def test_centering_preserves_sources_of_one_identity_each(index_sources, tmp_path):
    (directory,) = write_camera_images(tmp_path, 40, images_per_camera=12, cameras=["crops"], camera_bias=0, noise=0.6)
    for path in list(directory.iterdir()):
        identity_directory = directory / get_identity_name(path)
        identity_directory.mkdir(exist_ok=True)
        path.rename(identity_directory / path.name)
    gallery = index_sources(*directory.iterdir())
    assert gallery.info().is_adapted
    for query in gallery.sightings()[::20]:
        assert {hit.camera for hit in gallery.search(query, 11)} == {query.camera}


def test_whitening_is_invertible():
    rng = np.random.default_rng(0)
    embeddings = l2_normalize(rng.normal(size=(9, 16)))
    whitening = Whitening(np.linalg.qr(rng.normal(size=(16, 4)))[0], rng.uniform(0.1, 1, 4))
    np.testing.assert_allclose(whitening.inverse_transform(whitening.transform(embeddings)), embeddings, atol=1e-6)


def test_zero_shot_model_adapts_to_few_high_dimensional_tracks():
    rng = np.random.default_rng(0)
    common_component = rng.normal(size=1500)
    pose_directions = rng.normal(size=(3, 1500))
    identity_components = rng.normal(size=(6, 1500))
    identities = np.arange(18) % 6
    image_poses = rng.normal(size=(90, 3)) @ pose_directions
    track_poses = 1.2 * rng.normal(size=(18, 3)).repeat(5, 0) @ pose_directions
    image_embeddings = 4 * common_component + identity_components[identities].repeat(5, 0) + image_poses + track_poses
    tracks = l2_normalize(image_embeddings.astype(np.float32)).reshape(18, 5, -1)
    camera_ids = np.zeros(18, int)
    sample = SightingSample(tracks.mean(1), camera_ids, dict(enumerate(tracks)))

    def compute_rank_1(adaptation):
        embeddings = adaptation.adapt_embeddings(sample.embeddings, camera_ids)
        return np.mean(identities[(embeddings @ embeddings.T - 2 * np.eye(18)).argmax(1)] == identities)

    camera_samples = [(0, CameraSample(sample.embeddings))]
    zero_shot_adaptation = fit_camera_adaptation(sample, camera_samples, is_zero_shot=True)
    assert compute_rank_1(fit_camera_adaptation(sample, camera_samples)) < 0.8
    assert compute_rank_1(zero_shot_adaptation) > 0.95
    assert zero_shot_adaptation.sighting_impostors is None
