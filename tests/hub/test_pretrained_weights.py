"""Backbones load the real pretrained weights from the Hugging Face hub. `make test-hub` runs these tests."""

import pytest
import torch
from fastreid.modeling import build_backbone
from transformers import Dinov2Model, SiglipVisionModel, ViTModel

from v2e.config import load_config

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("config_file", ["projects/V2E/configs/agreid_v2.yml", "configs/AGReIDv2/vit_cls.yml"])
def test_paper_configs_load_original_vit(config_file):
    backbone = build_backbone(load_config(config_file, ["MODEL.DEVICE", "cpu", "INPUT.SIZE_TRAIN", [224, 224]])).eval()
    images = torch.rand(1, 3, 224, 224, generator=torch.manual_seed(0)) * 2 - 1
    with torch.no_grad():
        tokens = ViTModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False)(images)[0]
        features = backbone(images).flatten(2).mT
    torch.testing.assert_close(features, tokens[:, :1] if "cls" in config_file else tokens[:, 1:], atol=1e-4, rtol=0)


def test_v2e_plus_loads_siglip2():
    cfg = load_config(
        "projects/V2E/configs/agreid_v2_plus.yml", ["MODEL.DEVICE", "cpu", "INPUT.SIZE_TRAIN", [224, 224]]
    )
    images = torch.rand(1, 3, 224, 224, generator=torch.manual_seed(0)) * 2 - 1
    with torch.no_grad():
        tokens = SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224")(images).last_hidden_state
        features = build_backbone(cfg).eval()(images).flatten(2).mT
    assert torch.cosine_similarity(features, tokens, dim=2).mean() > 0.999


def test_dinov2_small_matches_transformers_features():
    backbone_keys = {"TIMM.NAME": "vit_small_patch14_dinov2", "PRETRAIN_PATH": "facebook/dinov2-small"}
    overrides = ["MODEL.DEVICE", "cpu", "MODEL.BACKBONE", backbone_keys, "INPUT.SIZE_TRAIN", [252, 126]]
    cfg = load_config("projects/V2E/configs/market1501.yml", overrides)
    images = torch.randn(1, 3, 252, 126, generator=torch.manual_seed(0))
    with torch.no_grad():
        expected = Dinov2Model.from_pretrained("facebook/dinov2-small")(images).last_hidden_state[:, 1:]
        features = build_backbone(cfg).eval()(images).flatten(2).mT
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)


def test_upstream_resnet_loads_imagenet_weights():
    backbone = build_backbone(load_config("configs/Market1501/bagtricks_R50.yml", ["MODEL.DEVICE", "cpu"]))
    assert backbone.layer4[2].bn3.running_var.max() < 0.5  # all are 1 at initialization
