import subprocess
import sys

import numpy as np
import pytest
import torch

import v2e
from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.config import load_config
from v2e.errors import FileFormatError, ModelError
from v2e.inference import export
from v2e.inference.backends.torch_model import TorchModel
from v2e.inference.export import export_onnx
from v2e.modeling import build_model
from v2e.utils.optional_imports import import_optional


@pytest.fixture(scope="module")
def onnx_path(trained_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export_onnx(trained_run / "model_final.pth", path)
    return path


@pytest.fixture(scope="module")
def onnx_model(onnx_path):
    return v2e.load(onnx_path)


@pytest.fixture
def cached_trace(onnx_path, monkeypatch):
    """Reuses the graph at `onnx_path`, because tracing the same checkpoint again is most of an export's time."""
    monkeypatch.setattr(export, "_trace_graph", lambda *_: import_optional("onnx").load(onnx_path))


def compute_min_cosine(first_model, second_model, images):
    return (first_model.embed(images) * second_model.embed(images)).sum(1).min()


@pytest.mark.parametrize("image_count", [1, 36])
def test_export_embeddings_match_checkpoint(image_count, model, onnx_model, crops):
    assert compute_min_cosine(onnx_model, model, crops[:image_count]) >= 0.9999


def test_export_gives_match_decision_of_checkpoint(model, onnx_model, crops):
    assert onnx_model.compare(crops[0], crops[7]).same_person is model.compare(crops[0], crops[7]).same_person


def test_export_searches_gallery_of_checkpoint(model, onnx_model, crops, tmp_path):
    v2e.Gallery.build(tmp_path, crops, model)
    assert v2e.Gallery.open(tmp_path, onnx_model).search(crops[5])[0].path == crops[5]


def test_export_keeps_metadata(model, onnx_model):
    assert onnx_model.attribute_classifier.to_bytes() == model.attribute_classifier.to_bytes()
    assert onnx_model.match_threshold == model.match_threshold
    assert onnx_model.metadata.trained_on == {"AGReIDv2": "train"}


def test_export_contains_no_source_paths(onnx_path):
    assert b"three_stream.py" not in onnx_path.read_bytes()


def test_embed_index_and_search_import_no_torch(onnx_path, crops, tmp_path):
    script = f"""
import sys
from v2e.cli import main
assert main(["embed", {crops[0]!r}, "--weights", {str(onnx_path)!r}, "--output", "embeddings.npz"]) == 0
assert "scipy" not in sys.modules  # only fitting the camera adaptation needs it
assert main(["index", *{crops!r}, "--weights", {str(onnx_path)!r}, "--output", "gallery"]) == 0
assert main(["search", "gallery", "--image", {crops[0]!r}, "--html", "search.html"]) == 0
assert not {{"torch", "matplotlib", "fastreid", "pydantic"}} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.usefixtures("cached_trace")
def test_int8_export_is_batch_independent_approximation_with_new_fingerprint(model, trained_run, crops, tmp_path):
    export_onnx(trained_run / "model_final.pth", tmp_path / "int8.onnx", int8=True)
    int8_model = v2e.load(tmp_path / "int8.onnx")
    assert 0.98 < compute_min_cosine(int8_model, model, crops) < 1
    np.testing.assert_array_equal(int8_model.embed(crops)[3:4], int8_model.embed(crops[3]))
    assert int8_model.fingerprint != model.fingerprint


@pytest.mark.parametrize(("config_name", "int8"), [("bagtricks_R50", True), ("sbs_R50", False), ("mgn_R50", False)])
def test_baseline_export_matches_checkpoint(config_name, int8, crops, tmp_path):
    overrides = ["MODEL.BACKBONE.PRETRAIN", False, "MODEL.HEADS.NUM_CLASSES", 4, "INPUT.SIZE_TEST", [96, 32]]
    if int8:
        overrides += ["MODEL.BACKBONE.DEPTH", "18x", "MODEL.BACKBONE.FEAT_DIM", 512]
    cfg = load_config(f"configs/Market1501/{config_name}.yml", overrides)
    torch.manual_seed(0)
    Checkpoint(collect_weights(build_model(cfg)), cfg).write(tmp_path / "model.pth")
    export_onnx(tmp_path / "model.pth", tmp_path / "model.onnx", int8, crops[:12])
    models = [v2e.load(tmp_path / file_name, "cpu") for file_name in ("model.onnx", "model.pth")]
    assert compute_min_cosine(*models, crops[-3:]) >= (0.99 if int8 else 0.9999)


@pytest.mark.usefixtures("cached_trace")
def test_export_writes_nothing_if_verification_fails(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(TorchModel, "embed_pixels", lambda self, pixels: np.full((len(pixels), 48), 48**-0.5))
    with pytest.raises(ModelError, match=r"model\.onnx"):
        export_onnx(trained_run / "model_final.pth", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_load_rejects_truncated_export(onnx_path, tmp_path):
    (tmp_path / "truncated.onnx").write_bytes(onnx_path.read_bytes()[:999])
    with pytest.raises(FileFormatError, match=r"truncated\.onnx"):
        v2e.load(tmp_path / "truncated.onnx")
