"""A model whose embeddings depend on a per-image label gets that label, or the operation fails."""

import numpy as np
import pytest
import torch
from fake_gpu import use_fake_gpu
from fastreid.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY
from fastreid.modeling.backbones.vision_transformer import VisionTransformer
from support import build_tiny_config, extract_scores

import v2e
from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.cli import main
from v2e.engine.run import run
from v2e.errors import InvalidArgumentError, ModelError
from v2e.evaluation import evaluate
from v2e.modeling import V2E, build_model

pytestmark = pytest.mark.usefixtures("isolated_registries")
ONE_STREAM = ("MODEL.V2E.ELEVATED.ENABLED", False, "MODEL.V2E.EXPLAIN.ENABLED", False)


def register_model(compute_offsets):
    """Register a V2E that adds `compute_offsets(batch)`, one number per image, to the pixels."""

    @META_ARCH_REGISTRY.register()
    class OffsetModel(V2E):
        def forward(self, batch):
            offsets = torch.as_tensor(compute_offsets(batch), device=batch["images"].device).reshape(-1, 1, 1, 1)
            return super().forward({**batch, "images": batch["images"] + 50 * offsets})

    return ("MODEL.META_ARCHITECTURE", "OffsetModel")


def load_untrained_model(directory, *overrides):
    cfg = build_tiny_config(directory, *ONE_STREAM, "MODEL.HEADS.NUM_CLASSES", 2, *overrides)
    Checkpoint(collect_weights(build_model(cfg)), cfg).write(directory / "model.pth")
    return v2e.load(directory / "model.pth")


@pytest.mark.parametrize(
    ("label_name", "compute_offsets"),
    [
        ("camids", lambda batch: batch["camids"]),
        ("camids", lambda batch: batch.get("camids") == 13),
        ("camids", lambda batch: [camera > 100 for camera in batch["camids"].tolist()]),
        ("camids", lambda batch: torch.arange(3.0)[batch["camids"].data]),
        ("views", lambda batch: batch["views"] == 1),
        ("viewids", lambda batch: np.array(batch["viewids"]) == "Aerial"),
        ("viewids", lambda batch: [{"Ground": 0, "Aerial": 1}[view] for view in batch["viewids"]]),
        ("img_paths", lambda batch: ["C0F" in path for path in batch["img_paths"]]),
        ("targets", lambda batch: batch["targets"]),
    ],
)
def test_embed_rejects_missing_label(label_name, compute_offsets, tmp_path):
    model = load_untrained_model(tmp_path, *register_model(compute_offsets))
    with pytest.raises(ModelError, match=rf"\(`{label_name}`\),"):
        model.embed(np.zeros((64, 32, 3), np.uint8))


@pytest.mark.parametrize(
    "compute_offsets",
    [
        lambda batch: 0 * len(batch["img_paths"]) * len(batch["camids"].to(batch["images"].device)),
        lambda batch: [0 * len(view) for view in batch["viewids"]],
        lambda batch: 0 * batch["camids"],
    ],
)
def test_label_without_effect_is_not_required(compute_offsets, crops, tmp_path):
    model = load_untrained_model(tmp_path, *register_model(compute_offsets))
    assert v2e.Gallery.build(tmp_path / "gallery", crops[:2], model).search(crops[0])[0].path == crops[0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
def test_camera_dependence_is_measured_for_model_on_gpu(crops, tmp_path):
    path = load_untrained_model(tmp_path, *register_model(lambda batch: batch["camids"] == 3)).path
    expected = v2e.load(path).embed(crops[0], cameras=3)
    with use_fake_gpu():
        model = v2e.load(path, device="cuda")
        assert model.embedder.get_required_labels(model.input_size) == {"camids"}
        assert (model.embed(crops[0], cameras=3) * expected).sum() > 0.99


def test_embed_and_compare_apply_cameras_and_views(crops, tmp_path):
    model = load_untrained_model(tmp_path, *register_model(lambda batch: batch["camids"] + 2 * batch["views"]))
    pixels = np.full((3, 64, 32, 3), 10, np.uint8)
    embeddings = model.embed(pixels, batch_size=2, cameras=[0, 1, 2], views=["Aerial", "Ground", "Ground"])
    shifted_pixels = pixels + np.array([100, 50, 100], np.uint8).reshape(3, 1, 1, 1)
    np.testing.assert_allclose(embeddings, model.embed(shifted_pixels, cameras=0, views="Ground"), atol=1e-6)
    distance = model.compare(pixels[0], pixels[0], cameras=[2, 1], views="Ground").distance
    assert distance == pytest.approx(1 - embeddings[2] @ embeddings[1], abs=1e-6)
    assert distance > 1e-4

    options = ["--weights", str(model.path), "--output", str(tmp_path / "out.npz"), "--views", "Aerial"]
    assert main(["embed", *crops[:2], *options, "--cameras", "0", "1"]) == 0
    expected = model.embed(crops[:2], cameras=[0, 1], views="Aerial")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["vectors"], expected)


@pytest.mark.parametrize(
    ("labels", "pattern"),
    [
        ({"cameras": [0, 1, 2]}, "`cameras`.* 2 images"),
        ({"cameras": "gate"}, "`cameras`.*'gate'"),
        ({"views": "Air"}, "Aerial"),
    ],
)
def test_embed_rejects_invalid_labels(labels, pattern, crops, tmp_path):
    with pytest.raises(InvalidArgumentError, match=pattern):
        load_untrained_model(tmp_path).embed(crops[:2], **labels)


@pytest.mark.parametrize("command", ["export", "embed", "index", "compare", "calibrate"])
def test_command_without_cameras_fails_and_writes_nothing(command, crops, datasets, tmp_path, capsys):
    model = load_untrained_model(tmp_path, *register_model(lambda batch: batch["camids"]))
    output_path = tmp_path / "output.onnx"
    inputs = {"export": [], "calibrate": ["--attributes", "AGReIDv2"]}.get(command, crops[:2])
    outputs = [] if command == "compare" else ["--output", str(output_path)]
    assert main([command, *inputs, "--weights", str(model.path), *outputs]) == 1
    assert "camera (`camids`)" in capsys.readouterr().err
    assert not output_path.exists()


def test_training_never_embeds_real_image_with_placeholder_camera(tmp_path):
    cameras_by_path = {}

    def compute_offsets(batch):
        for path, camera in zip(list.__iter__(batch["img_paths"]), batch["camids"].tolist()):
            cameras_by_path.setdefault(path, set()).add(camera)
        return batch["camids"]

    overrides = ("SOLVER.MAX_EPOCH", 1, "DATASETS.VALIDATION_IDENTITIES", 16, "DATASETS.TESTS", "AGReIDv2_A2C")
    results = run(build_tiny_config(tmp_path, *register_model(compute_offsets), *overrides))
    del cameras_by_path[""]  # the probe's images
    assert all(len(cameras) == 1 and (0 in cameras) == ("C0F" in path) for path, cameras in cameras_by_path.items())
    assert {"ADRE", "Upper attention"} <= results["AGReIDv2_A2C"].keys()
    assert extract_scores(evaluate(tmp_path / "model_final.pth")) == extract_scores(results)
    model = v2e.load(tmp_path / "model_final.pth")
    pixels = np.full((64, 32, 3), 10, np.uint8)
    assert model.attribute_classifier is not None
    assert model.match_threshold is not None
    distance = model.compare(pixels, pixels, cameras=[0, 2]).decomposed_distance
    assert distance == pytest.approx(model.compare(pixels, pixels + 100, cameras=0).decomposed_distance)
    assert distance > 0


@pytest.mark.parametrize("architecture", ["Baseline", "V2E"])
def test_fast_reid_vit_with_sie_gets_cameras(architecture, crops, tmp_path):
    @BACKBONE_REGISTRY.register()
    def build_sie_backbone(cfg):
        sizes = {"img_size": cfg.INPUT.SIZE_TRAIN, "embed_dim": 24, "depth": 1, "num_heads": 2}
        return VisionTransformer(**sizes, camera=4, sie_xishu=cfg.MODEL.BACKBONE.SIE_COE)

    settings = {"META_ARCHITECTURE": architecture, "PIXEL_MEAN": [128] * 3, "PIXEL_STD": [64] * 3}
    settings |= {"BACKBONE": {"NAME": "build_sie_backbone", "SIE_COE": 2.0}}
    model = load_untrained_model(tmp_path, "MODEL", settings)
    assert not np.allclose(*model.embed([crops[0]] * 2, cameras=[0, 3]))
    with pytest.raises(ModelError, match="camids"):
        model.embed(crops[0])
    with pytest.raises(InvalidArgumentError, match=r"`cameras`.*\[4\]"):
        model.embed(crops[0], cameras=4)
