"""The default model, with tiny random weights instead of the real ones."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from fake_gpu import use_fake_gpu
from synthetic_hub import EMBEDDING_DIM, get_snapshot_directory

import v2e
from v2e import Gallery
from v2e.cli import main
from v2e.errors import ModelError, NotFoundError
from v2e.inference.backends.onnx_model import open_session
from v2e.inference.backends.pretrained_model import PretrainedModel
from v2e.inference.backends.siglip.text_encoder import SiglipTextEncoder
from v2e.inference.backends.siglip.transformer import WeightLoader
from v2e.inference.export import export_onnx
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.io.images import read_pixels
from v2e.retrieval.similarity import l2_normalize


@pytest.fixture
def snapshot_directory(hub):
    return get_snapshot_directory(hub, PRETRAINED_MODELS["siglip2"].repository)


@pytest.fixture
def reference_model(snapshot_directory):
    from transformers import SiglipModel

    return SiglipModel.from_pretrained(snapshot_directory).eval().requires_grad_(False)


def test_image_encoder_matches_transformers(reference_model, crops):
    pixels = np.stack([read_pixels(path, (256, 128)) for path in crops[:3]])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    expected = reference_model.vision_model(images, interpolate_pos_encoding=True).pooler_output.numpy()
    embeddings = PretrainedModel("siglip2", "cpu", "float32").embed(crops[:3])
    whole_body = PRETRAINED_MODELS["siglip2"].extract_part_embeddings(embeddings)[:, :EMBEDDING_DIM]
    np.testing.assert_allclose(whole_body, l2_normalize(expected), atol=1e-4)


def test_default_precision_approximates_float32(hub, crops):
    expected = PretrainedModel("siglip2", "cpu", "float32").embed(crops[:3])
    assert (expected * v2e.load(device="cpu").embed(crops[:3])).sum(1).min() > 0.999


def test_text_encoder_matches_transformers(reference_model, snapshot_directory):
    loader = WeightLoader(snapshot_directory, "text", torch.device("cpu"), torch.float32)
    encoder = SiglipTextEncoder(loader, snapshot_directory / "tokenizer.json")
    token_ids = torch.tensor([encoder.tokenizer.encode("woman red coat").ids])
    expected = reference_model.text_model(token_ids).pooler_output.numpy()
    np.testing.assert_allclose(encoder.embed_sentences(["Woman RED coat"]), l2_normalize(expected), atol=1e-4)


@pytest.mark.parametrize("supports_bfloat16", [True, False])
def test_encoders_on_gpu_match_cpu(supports_bfloat16, hub, crops):
    cpu_model = v2e.load(device="cpu")
    expected_images = cpu_model.embed(crops[:2])
    expected_text = cpu_model.get_text_encoder("cpu").embed_sentences(["red coat"])
    with use_fake_gpu(supports_bfloat16=supports_bfloat16):
        model = v2e.load()
        assert model.device.type == "cuda"
        assert model.get_gpu() is not None
        actual_images = model.embed(crops[:2])
        actual_text = model.get_text_encoder().embed_sentences(["red coat"])
    assert (actual_images * expected_images).sum(1).min() > 0.995
    assert (actual_text * expected_text).sum(1).min() > 0.995


def test_gallery_references_pretrained_model_without_copy(hub, crops, tmp_path):
    gallery = Gallery.build(tmp_path / "gallery", crops[:6])
    assert not list(gallery.directory.glob("model-*"))
    assert gallery.info().is_adapted
    assert Gallery.open(gallery.directory).search(crops[2])[0].path == crops[2]
    assert len(Gallery.build(tmp_path / "merged", gallery.directory)) == 6


def test_gallery_rejects_other_readout_version(hub, crops, tmp_path, monkeypatch):
    Gallery.build(tmp_path, crops[:3])
    monkeypatch.setitem(PRETRAINED_MODELS, "siglip2", replace(PRETRAINED_MODELS["siglip2"], readout_version=2))
    with pytest.raises(ModelError, match=r"google/siglip2.* at revision 75de2d55, readout 1"):
        Gallery.open(tmp_path).search(crops[2])


def test_offline_index_reports_required_download_and_writes_nothing(crops, tmp_path, capsys):
    assert main(["index", crops[0], "--output", str(tmp_path / "gallery")]) == 1
    stderr = capsys.readouterr().err
    assert all(text in stderr for text in ("google/siglip2-base-patch16-224", "1,535 MB", "Apache-2.0"))
    assert "Could not download" in stderr
    assert not (tmp_path / "gallery").exists()


def test_load_suggests_closest_model_name():
    with pytest.raises(NotFoundError, match="'siglip2'"):
        v2e.load("siglip")


def test_models_command_lists_downloaded_model(hub, capsys):
    assert main(["models", "--json"]) == 0
    assert {row["name"]: row["is_downloaded"] for row in json.loads(capsys.readouterr().out)}["siglip2"]


def test_compare_command_agrees_with_default_embed_command(hub, crops, tmp_path, capsys):
    assert main(["embed", *crops[:2], "--output", str(tmp_path / "embeddings.npz")]) == 0
    assert main(["compare", *crops[:2], "--weights", "siglip2", "--json"]) == 0
    first, second = np.load(tmp_path / "embeddings.npz")["vectors"]
    assert json.loads(capsys.readouterr().out)["distance"] == pytest.approx(1 - first @ second, abs=1e-4)


def test_evaluate_command_accepts_model_name(hub, tmp_path, capsys):
    options = ["--weights", "siglip2", "--dataset", "AGReIDv2_A2C", "--output", str(tmp_path / "results"), "--json"]
    assert main(["evaluate", *options]) == 0
    assert json.loads(capsys.readouterr().out)["AGReIDv2_A2C"]["about"]["weights"] == "siglip2"


def test_export_is_interchangeable_with_pretrained_model(hub, crops, tmp_path):
    export_onnx("siglip2", tmp_path / "model.onnx")
    onnx_model = v2e.load(tmp_path / "model.onnx")
    assert onnx_model.supports_text
    gallery = Gallery.build(tmp_path / "gallery", crops[:6], onnx_model)
    assert Gallery.open(gallery.directory, v2e.load()).search(crops[2])[0].path == crops[2]
    assert len(gallery.describe("a red coat")) == 6


@pytest.mark.parametrize(
    ("tracker", "mean", "std"), [("ultralytics", 0, 1), ("boxmot", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)
def test_tracker_export_takes_only_tracker_input(tracker, mean, std, hub, crops, tmp_path):
    model = PretrainedModel("siglip2", "cpu", "float32")
    onnx_path = tmp_path / "model.onnx"
    options = ["--for", tracker, *(["--int8"] if tracker == "boxmot" else [])]
    assert main(["export", "--weights", "siglip2", "--output", str(onnx_path), *options]) == 0
    pixels = np.stack([read_pixels(path, model.input_size) for path in crops[:3]])
    inputs = ((pixels / 255 - mean) / std).astype(np.float32).transpose(0, 3, 1, 2)
    (embeddings,) = open_session(onnx_path.read_bytes()).run(None, {"pixels": inputs})
    assert (embeddings * model.embed(crops[:3])).sum(1).min() > 0.999
    with pytest.raises(ModelError, match=tracker):
        v2e.load(onnx_path)
