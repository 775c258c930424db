"""Early exits: DaRe's embeddings, the exit thresholds, and the accuracy-cost curves."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from support import generate_clustered_features

from v2e.config import load_config
from v2e.engine.run import run
from v2e.modeling import build_model
from v2e.retrieval.exits import compute_exit_fractions, compute_exit_thresholds, compute_margins, select_exits

EXIT_COSTS = [1.0, 2.5, 3.0, 6.0]


def load_dare_config(output_directory):
    overrides = [
        *("MODEL.BACKBONE", {"DEPTH": "18x", "FEAT_DIM": 512, "PRETRAIN": False}, "OUTPUT_DIR", str(output_directory)),
        *("INPUT", {"SIZE_TRAIN": [64, 32], "SIZE_TEST": [64, 32]}, "SOLVER", {"IMS_PER_BATCH": 16, "MAX_EPOCH": 1}),
        *("DATASETS", {"NAMES": ["AGReIDv2"], "TESTS": ["AGReIDv2_A2C"], "VALIDATION_IDENTITIES": 8}),
    ]
    return load_config("projects/AttributeSearch/configs/dare.yml", overrides)


@pytest.fixture
def dare_model(tmp_path):
    return build_model(load_dare_config(tmp_path)).cpu()


@pytest.fixture
def random_images():
    return 255 * torch.rand(8, 3, 64, 32)


def test_dare_returns_five_losses(dare_model, random_images):
    assert len(dare_model({"images": random_images, "targets": torch.arange(8) // 2})) == 5


def test_dare_computes_exits_lazily(dare_model, random_images):
    stage_3_calls = []
    dare_model.eval().backbone.layer3[0].register_forward_hook(lambda *_: stage_3_calls.append(True))
    exits = dare_model.exits(random_images)
    assert next(exits).shape == (8, 128)
    assert next(exits).shape == (8, 128)
    assert stage_3_calls == []
    torch.testing.assert_close(list(exits)[-1], dare_model(random_images))


def test_dare_embedding_is_weighted_sum_of_stages(dare_model, random_images):
    dare_model.eval().heads.stage_weights.data = torch.tensor([0.0, 2.0, 0.0, 0.0])
    torch.testing.assert_close(dare_model(random_images), 2 * list(dare_model.exits(random_images))[1])


def test_exit_curves_span_first_exit_to_fused_embedding(tmp_path):
    metrics = run(load_dare_config(tmp_path))["AGReIDv2_A2C"]
    anytime_curve, budgeted_curve = json.loads((tmp_path / "exits.json").read_text())["AGReIDv2_A2C"].values()
    assert np.all(np.diff([point["cost"] for point in anytime_curve]) > 0)
    assert anytime_curve[-1]["mAP"] == pytest.approx(metrics["mAP"])
    assert anytime_curve[-1]["Rank-1"] == pytest.approx(metrics["Rank-1"])
    assert all(anytime_curve[index].items() <= budgeted_curve[index].items() for index in (0, -1))
    assert (tmp_path / "exits.png").stat().st_size > 0


@given(st.integers(0, 999))
def test_margin_is_distance_gap_between_two_nearest_identities(seed):
    rng = np.random.default_rng(seed)
    query, _, query_cameras = generate_clustered_features(rng, 5)
    gallery, gallery_ids, gallery_cameras = generate_clustered_features(rng, 40)
    distances = np.where(query_cameras[:, None] == gallery_cameras, np.inf, cdist(query, gallery))
    identity_distances = np.sort(
        [distances[:, gallery_ids == identity].min(1) for identity in set(gallery_ids)], axis=0
    )
    margins = compute_margins(query, gallery, gallery_ids, (query_cameras, gallery_cameras))
    np.testing.assert_allclose(margins, identity_distances[1] - identity_distances[0], atol=1e-4)


@given(st.floats(1.05, 5.95), st.integers(0, 999))
def test_thresholds_meet_cost_budget_on_validation_queries(cost_budget, seed):
    fractions = compute_exit_fractions(EXIT_COSTS, cost_budget)
    assert fractions @ EXIT_COSTS == pytest.approx(cost_budget)
    assert fractions[1:] / fractions[:-1] == pytest.approx([fractions[1] / fractions[0]] * 3)
    margins = np.random.default_rng(seed).random((4, 500))
    exit_indices = select_exits(margins, compute_exit_thresholds(margins, fractions))
    assert np.take(EXIT_COSTS, exit_indices).mean() == pytest.approx(cost_budget, abs=0.02)
