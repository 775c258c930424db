"""DINOv2 and CLIP weights in transformers' format give transformers' features."""

import json

import pytest
import torch
import transformers
from support import DEMO_CONFIG

import v2e
from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.checkpoints.state_loading import load_initial_weights
from v2e.config import load_config
from v2e.errors import ConfigError, ModelError
from v2e.modeling import build_model

SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 48}
CLIP_SIZES = {**SIZES, "intermediate_size": 96}
TEXT_SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 8}
# Test id -> (transformers class, its config, timm architecture).
MODELS = {
    "dinov2": ("Dinov2Model", SIZES, "vit_small_patch14_dinov2"),
    "dinov2 classifier": ("Dinov2ForImageClassification", SIZES, "vit_small_patch14_dinov2"),
    "registers": ("Dinov2WithRegistersModel", SIZES, "vit_small_patch14_reg4_dinov2"),
    "swiglu": ("Dinov2Model", {**SIZES, "use_swiglu_ffn": True}, "vit_giant_patch14_dinov2"),
    "clip vision": ("CLIPVisionModel", CLIP_SIZES, "vit_base_patch16_clip_quickgelu_224"),
    "clip": ("CLIPModel", {"vision_config": CLIP_SIZES, "text_config": TEXT_SIZES}, "vit_base_patch16_clip_224"),
    "clip gelu": ("CLIPVisionModel", {**CLIP_SIZES, "hidden_act": "gelu"}, "vit_base_patch16_clip_quickgelu_224"),
}


def save_reference_model(name, directory):
    class_name, settings, _ = MODELS[name]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings)).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return model


def compute_reference_tokens(model, images):
    if "CLIP" not in type(model).__name__:
        return model.base_model(images).last_hidden_state
    encoder = getattr(model, "vision_model", model)
    return encoder.post_layernorm(encoder(images, interpolate_pos_encoding=True).last_hidden_state)


def create_config(timm_name, path, *overrides):
    arguments = {"embed_dim": 24, "depth": 2, "num_heads": 2, "mlp_ratio": 16 / 3 if "giant" in timm_name else 4}
    backbone = {"TIMM": {"NAME": timm_name, "ARGS": arguments}, "PRETRAIN": bool(path), "PRETRAIN_PATH": str(path)}
    streams = {"SHARED_BLOCKS": 1, "ELEVATED.ENABLED": False, "EXPLAIN.ENABLED": False}
    model = {"DEVICE": "cpu", "BACKBONE": backbone, "V2E": streams, "HEADS.NUM_CLASSES": 2}
    return load_config(DEMO_CONFIG, ["MODEL", model, *overrides])


def assert_same_features(backbone, reference):
    images = torch.randn(2, 3, 64, 32)
    expected = compute_reference_tokens(reference, images)[:, -32:]
    torch.testing.assert_close(backbone.eval()(images).flatten(2).mT, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_features_match_transformers_before_and_after_checkpoint(name, tmp_path):
    reference = save_reference_model(name, tmp_path / "saved")
    cfg = create_config(MODELS[name][2], tmp_path / "saved")
    model = build_model(cfg)
    assert_same_features(model.backbone, reference)
    Checkpoint(collect_weights(model), cfg).write(tmp_path / "model.pth")
    assert_same_features(v2e.load(tmp_path / "model.pth", device="cpu").network.backbone, reference)


@pytest.mark.parametrize("name", ["registers", "swiglu", "clip vision"])
def test_state_dict_without_config_matches_transformers(name, tmp_path):
    reference = save_reference_model(name, tmp_path / "saved")
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    assert_same_features(build_model(create_config(MODELS[name][2], tmp_path / "weights.pth")).backbone, reference)


def test_clip_config_without_hidden_act_means_quick_gelu(tmp_path):
    reference = save_reference_model("clip", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"vision_config": CLIP_SIZES}))
    assert_same_features(build_model(create_config(MODELS["clip"][2], tmp_path)).backbone, reference)


def test_new_stream_inherits_activation_of_initial_weights(tmp_path):
    reference = save_reference_model("clip", tmp_path)
    timm_name = MODELS["clip"][2]
    initial_cfg = create_config(timm_name, tmp_path)
    cfg = create_config(timm_name, "", "MODEL.V2E.ELEVATED.ENABLED", True)
    model = build_model(cfg)
    load_initial_weights(Checkpoint(collect_weights(build_model(initial_cfg)), initial_cfg), model, cfg)
    assert_same_features(torch.nn.Sequential(model.split.trunk, model.elevated_tail), reference)


@pytest.mark.parametrize(
    ("name", "timm_name", "error_type", "pattern"),
    [
        ("dinov2", "vit_tiny_patch16_224", ModelError, "LayerScale.*vit_base_patch14_dinov2"),
        ("registers", "vit_small_patch14_dinov2", ModelError, "register tokens.*reg4"),
        ("dinov2", "vit_small_patch14_reg4_dinov2", ConfigError, r"37 position embeddings"),
        ("clip", "vit_tiny_patch16_224", ModelError, "a LayerNorm.*clip"),
    ],
)
def test_mismatched_architecture_is_rejected(name, timm_name, error_type, pattern, tmp_path):
    save_reference_model(name, tmp_path)
    with pytest.raises(error_type, match=pattern):
        build_model(create_config(timm_name, tmp_path))
