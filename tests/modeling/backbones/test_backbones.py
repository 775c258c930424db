"""Backbones equal their reference implementations, and load pretrained weights in each supported format."""

import copy

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from fastreid.modeling import build_backbone
from fastreid.modeling.backbones.vision_transformer import Block
from transformers import SiglipConfig, SiglipModel, ViTConfig, ViTForImageClassification

from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.checkpoints.state_loading import load_weights
from v2e.config import apply_overrides, create_default_config
from v2e.errors import ConfigError, DownloadError, ModelError
from v2e.modeling.backbones import split_backbone
from v2e.modeling.backbones.upstream import FusedAttention, fuse_attention

TINY_VIT_NAME = "vit_tiny_patch16_224"
TIMM_SIZES = {"embed_dim": 24, "num_heads": 2, "depth": 2}
TRANSFORMERS_SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}


def create_backbone(*overrides, **backbone_keys):
    backbone_overrides = [item for key, value in backbone_keys.items() for item in (f"MODEL.BACKBONE.{key}", value)]
    cfg = apply_overrides(create_default_config(), ["INPUT.SIZE_TRAIN", [64, 32], *backbone_overrides, *overrides])
    return build_backbone(cfg).eval()


def create_timm_backbone(name, arguments, weights_path="", *overrides):
    timm_keys = {"TIMM.NAME": name, "TIMM.ARGS": arguments}
    return create_backbone(
        *overrides,
        NAME="build_timm_backbone",
        PRETRAIN=bool(weights_path),
        PRETRAIN_PATH=str(weights_path),
        **timm_keys,
    )


def create_tiny_vit(weights_path="", *overrides):
    return create_timm_backbone(TINY_VIT_NAME, TIMM_SIZES, weights_path, *overrides)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit_tiny_patch16_224", (64, 32)),
        ("vit_base_patch16_clip_224", (64, 32)),
        ("vit_small_patch14_reg4_dinov2", (56, 28)),
        ("deit3_small_patch16_224", (64, 32)),
    ],
)
def test_token_grid_equals_timm_patch_tokens(name, size, tmp_path):
    torch.manual_seed(0)  # eight random position embeddings may correlate with another grid
    reference = timm.create_model(name, img_size=size, **TIMM_SIZES).eval()
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "vit.safetensors")
    backbone = create_timm_backbone(name, TIMM_SIZES, tmp_path / "vit.safetensors", "INPUT.SIZE_TRAIN", size)
    images = torch.randn(2, 3, *size)
    feature_maps = backbone(images)
    assert feature_maps.shape == (2, 24, 4, 2)
    expected = reference.forward_features(images)[:, -8:]
    torch.testing.assert_close(feature_maps.flatten(2).mT, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("size", "wrapper_key", "prefix"), [((224, 224), "model", ""), ((256, 128), "teacher", "backbone.")]
)
def test_local_vit_file_loads_with_any_grid_and_key_prefix(size, wrapper_key, prefix, tmp_path):
    reference = timm.create_model(TINY_VIT_NAME, img_size=size, **TIMM_SIZES)
    row_count, column_count = reference.patch_embed.grid_size
    reference.pos_embed.data[0, 1:] = torch.arange(row_count).repeat_interleave(column_count)[:, None]
    weights = {f"module.{prefix}{key}": tensor for key, tensor in reference.state_dict().items()}
    torch.save({wrapper_key: weights}, tmp_path / "vit.pth")
    backbone = create_tiny_vit(tmp_path / "vit.pth", "MODEL.BACKBONE.STRIDE_SIZE", (12, 12))
    assert torch.equal(backbone.blocks[1].mlp.fc1.weight, reference.blocks[1].mlp.fc1.weight)
    positions = backbone.stem.positions[0, 0]
    assert positions.shape == backbone(torch.randn(1, 3, 64, 32)).shape[2:] == (5, 2)
    torch.testing.assert_close(positions[:, 0], positions[:, 1])
    assert (positions.diff(dim=0) > 0).all()


@pytest.mark.parametrize(("name", "arguments"), [("resnet10t", {}), ("vit_small_patch16_dinov3", {"depth": 1})])
def test_other_timm_models_return_feature_maps(name, arguments):
    backbone = create_timm_backbone(name, arguments)
    assert backbone(torch.randn(2, 3, 64, 32)).shape[:2] == (2, backbone.channels)


def test_upstream_resnet_loads_imagenet_weights_from_hub(tmp_path, monkeypatch):
    reference = torchvision.models.resnet18()
    torch.save(reference.state_dict(), tmp_path / "resnet18.pth")
    requests = []

    def fake_download(repository_name, file_name, **_options):
        requests.append((repository_name, file_name))
        return tmp_path / "resnet18.pth"

    monkeypatch.setattr("v2e.io.hub._is_cached", lambda _: True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fake_download)
    backbone = create_backbone(DEPTH="18x", PRETRAIN=True)
    assert requests == [("timm/resnet18.tv_in1k", "model.safetensors")]
    assert torch.equal(backbone.layer4[1].conv2.weight, reference.layer4[1].conv2.weight)


@pytest.mark.parametrize("backbone_keys", [{"DEPTH": "18x"}, {"NAME": "build_osnet_backbone", "DEPTH": "x0_25"}])
def test_backbone_rejects_weights_of_other_architecture(backbone_keys, tmp_path):
    torch.save({"features.0.weight": torch.zeros(3)}, tmp_path / "other.pth")
    with pytest.raises(ModelError, match=r"other\.pth.*conv1"):
        create_backbone(PRETRAIN=True, PRETRAIN_PATH=str(tmp_path / "other.pth"), **backbone_keys)


@pytest.mark.parametrize(
    "backbone_keys",
    [{"DEPTH": "34x"}, {"NAME": "build_timm_backbone", "TIMM.NAME": "test_vit.r160_in1k"}],
    ids=["upstream", "timm"],
)
def test_offline_download_error_names_pretrain_path(backbone_keys, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(DownloadError, match="PRETRAIN_PATH"):
        create_backbone(PRETRAIN=True, **backbone_keys)


@pytest.mark.parametrize(
    "create_model", [lambda: create_backbone(WITH_NL=True), create_tiny_vit], ids=["non-local ResNet", "ViT"]
)
def test_trunk_and_tail_compose_to_backbone(create_model):
    backbone = create_model()
    images = torch.randn(2, 3, 64, 32)
    for name, parameter in backbone.named_parameters():
        if name.startswith("NL_"):  # non-local blocks are initialized as the identity
            torch.nn.init.normal_(parameter, std=0.01)
    trunk, tail = split_backbone(backbone, 1)
    assert torch.equal(tail(trunk(images)), backbone(images))


def test_fused_attention_equals_upstream_with_same_state_dict_keys():
    upstream = Block(24, num_heads=3, qkv_bias=True, qk_scale=0.7, attn_drop=0.5).eval()
    fused = copy.deepcopy(upstream)
    fuse_attention(fused)
    tokens = torch.randn(2, 5, 24, generator=torch.manual_seed(0))
    assert type(fused.attn) is FusedAttention
    assert fused.state_dict().keys() == upstream.state_dict().keys()
    torch.testing.assert_close(fused(tokens), upstream(tokens))
    assert not torch.allclose(fused.train()(tokens), upstream(tokens))


@pytest.mark.parametrize(
    "relative_path", ["vit", "vit/model.safetensors", "vit.pth"], ids=["directory", "file", "state dict"]
)
def test_transformers_vit_features_match_before_and_after_checkpoint(relative_path, tmp_path):
    reference = ViTForImageClassification(ViTConfig(image_size=32, **TRANSFORMERS_SIZES)).eval()
    for parameter in reference.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path / "vit")
    torch.save(reference.state_dict(), tmp_path / "vit.pth")
    backbone = create_tiny_vit(tmp_path / relative_path, "INPUT.SIZE_TRAIN", (32, 32))
    restored_backbone = create_tiny_vit("", "INPUT.SIZE_TRAIN", (32, 32))
    load_weights(Checkpoint(collect_weights(torch.nn.Sequential(backbone))), torch.nn.Sequential(restored_backbone))
    images = torch.randn(2, 3, 32, 32)
    expected = reference.vit(images).last_hidden_state[:, 1:]
    for model in (backbone, restored_backbone):
        torch.testing.assert_close(model(images).flatten(2).mT, expected, atol=5e-6, rtol=0)


def test_transformers_siglip_features_match_its_vision_encoder(tmp_path):
    config = SiglipConfig(text_config=dict(TRANSFORMERS_SIZES), vision_config={**TRANSFORMERS_SIZES, "image_size": 32})
    reference = SiglipModel(config).eval()
    reference.save_pretrained(tmp_path)
    backbone = create_timm_backbone("vit_base_patch16_siglip_224", TIMM_SIZES, tmp_path, "INPUT.SIZE_TRAIN", (32, 32))
    images = torch.randn(2, 3, 32, 32)
    expected = reference.vision_model(images).last_hidden_state
    torch.testing.assert_close(backbone(images).flatten(2).mT, expected, atol=2e-3, rtol=0)


def test_transformers_vit_with_other_head_count_is_rejected(tmp_path):
    ViTForImageClassification(ViTConfig(**TRANSFORMERS_SIZES | {"num_attention_heads": 4})).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"num_attention_heads 4\b.* 2\b"):
        create_tiny_vit(tmp_path)


@pytest.mark.parametrize("size", [(384, 128), (256, 192), (512, 128)])
def test_position_embedding_grid_is_inferred(size, tmp_path):
    reference = timm.create_model(TINY_VIT_NAME, img_size=size, **TIMM_SIZES)
    row_count, column_count = reference.patch_embed.grid_size
    reference.pos_embed.data[0, 1:, 0] = torch.arange(float(column_count)).repeat(row_count)
    torch.save(reference.state_dict(), tmp_path / "vit.pth")
    positions = create_tiny_vit(tmp_path / "vit.pth").stem.positions[0, 0]
    torch.testing.assert_close(positions, positions[:1].expand(4, 2))
    assert positions[0, 1] - positions[0, 0] > column_count / 3


@pytest.mark.parametrize("size", [(384, 128), (256, 192)])
def test_ambiguous_position_embedding_grid_requires_pretrain_grid(size, tmp_path):
    reference = timm.create_model(TINY_VIT_NAME, img_size=size, **TIMM_SIZES)  # random position embeddings
    torch.save(reference.state_dict(), tmp_path / "vit.pth")
    with pytest.raises(ConfigError, match=r"PRETRAIN_GRID .*\[24, 8\] or \[16, 12\]"):
        create_tiny_vit(tmp_path / "vit.pth")
    create_tiny_vit(tmp_path / "vit.pth", "MODEL.BACKBONE.PRETRAIN_GRID", list(reference.patch_embed.grid_size))
