import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import v2e
from v2e.errors import ConfigError


@pytest.fixture(scope="module")
def pair_comparison(model, crops):
    return model.compare(crops[0], crops[-1])


@pytest.fixture(scope="module")
def pair_embeddings(model, crops):
    return model.embed([crops[0], crops[-1]])


@pytest.fixture
def upstream_weights(model, tmp_path):
    """A baseline checkpoint in upstream fast-reid's format, which has no config."""
    weights = {key: value for key, value in model.checkpoint.weights.items() if key.startswith(("backbone", "heads"))}
    torch.save({"model": weights}, tmp_path / "upstream.pth")
    return tmp_path / "upstream.pth"


def test_distance_is_cosine_distance(pair_comparison, pair_embeddings):
    assert pair_comparison.distance == pytest.approx(1 - pair_embeddings[0] @ pair_embeddings[1], abs=1e-5)


@pytest.mark.parametrize(("factor", "expected_text"), [(1.01, "Same person"), (0.99, "Different people")])
def test_match_decision_follows_threshold(factor, expected_text, pair_comparison, model):
    threshold = replace(model.match_threshold, distance=factor * pair_comparison.distance)
    comparison = replace(pair_comparison, match_threshold=threshold)
    assert comparison.same_person is (factor > 1)
    assert str(comparison).splitlines()[-1].partition(":")[0] == expected_text
    assert comparison.calibration["threshold"] == threshold.distance


def test_text_names_threshold_source(pair_comparison):
    assert "false-match rate of 1%, on 16 people in AGReIDv2" in str(pair_comparison)


def test_group_contributions_sum_attribute_contributions(pair_comparison):
    assert (len(pair_comparison.shares), len(pair_comparison.bit_shares)) == (15, 88)
    assert sum(pair_comparison.shares.values()) == pytest.approx(1)
    bag_total = sum(value for name, value in pair_comparison.bit_shares.items() if name.startswith("bag="))
    assert pair_comparison.shares["bag"] == pytest.approx(bag_total)


def test_uniform_contributions_are_proportional_to_group_size(pair_comparison):
    assert (pair_comparison.even_shares["upper"], pair_comparison.even_shares["gender"]) == (13 / 88, 3 / 88)


def test_leading_group_exceeds_uniform_contribution(pair_comparison):
    group = pair_comparison.standing_out[0]
    assert pair_comparison.shares[group] > pair_comparison.even_shares[group]


def test_text_has_reason_and_chart(pair_comparison):
    reason, chart, _ = str(pair_comparison).split("\n\n")
    assert reason == pair_comparison.to_dict()["reason"]
    assert chart.split("  ")[1] == pair_comparison.differences[0].label


def test_decomposition_approximates_stream_1_distance(pair_comparison, pair_embeddings):
    stream_1 = pair_embeddings[:, :24]  # the first half of the embedding
    stream_1 = stream_1 / np.linalg.norm(stream_1, axis=1, keepdims=True)
    expected = np.linalg.norm(stream_1[0] - stream_1[1]) * 24**0.5
    assert pair_comparison.decomposed_distance == pytest.approx(expected, rel=0.3)
    assert pair_comparison.sum_of_parts == pytest.approx(pair_comparison.decomposed_distance, rel=0.3)


def test_identical_images_match_and_have_no_contributions(model, crops):
    comparison = model.compare(crops[0], crops[0])
    assert (comparison.distance, comparison.same_person, comparison.shares) == (pytest.approx(0, abs=1e-9), True, {})


def test_public_threshold_does_not_apply_outside_its_dataset(model, crops, tmp_path):
    comparison = model.compare(crops[0], shutil.copy(crops[0], tmp_path))
    assert comparison.same_person is None
    assert "No verdict: this model's threshold is for the cameras of AGReIDv2" in str(comparison)


def test_directory_name_does_not_enable_public_threshold(model, crops, tmp_path):
    directory = tmp_path / "AG-ReID.v2"
    directory.mkdir()
    image_path = shutil.copy(crops[0], directory)
    assert model.compare(image_path, image_path).same_person is None


def test_threshold_from_real_public_dataset_gives_no_match_decision(model, crops, monkeypatch):
    monkeypatch.setattr(model, "metadata", replace(model.metadata, is_synthetic=False))
    assert model.compare(crops[0], crops[0]).same_person is None


def test_load_rejects_upstream_checkpoint_without_config(upstream_weights):
    with pytest.raises(ConfigError, match="config_file"):
        v2e.load(upstream_weights)


def test_upstream_checkpoint_with_adjacent_config_gives_only_distance(upstream_weights, trained_run, crops):
    config_text = (trained_run / "config.yaml").read_text().replace("ENABLED: true", "ENABLED: false")
    config_text = config_text.replace("META_ARCHITECTURE: V2E", "META_ARCHITECTURE: Baseline")
    upstream_weights.with_name("config.yaml").write_text(config_text)
    comparison = v2e.load(upstream_weights).compare(crops[0], crops[9])
    assert comparison.distance > 0
    assert (comparison.same_person, comparison.shares) == (None, {})
    assert "No verdict" in str(comparison)
