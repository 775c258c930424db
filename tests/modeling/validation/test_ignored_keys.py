"""Each MODEL.* setting takes effect or is rejected by name."""

import numpy as np
import pytest
import timm
import torch
from fastreid.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, build_backbone
from support import assert_same_weights, build_tiny_config, load_saved_weights

import v2e
from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.config import apply_overrides, load_config
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.errors import ConfigError
from v2e.evaluation import evaluate
from v2e.modeling import build_model

RESNET_CONFIG = "configs/Base-bagtricks.yml"
TIMM_CONFIG = "configs/Base-timm.yml"
SMALL_VIT = {"embed_dim": 24, "num_heads": 2, "depth": 2}
DINOV3 = "vit_small_patch16_dinov3"


def create_config(config_file, *overrides, **backbone):
    model = {"DEVICE": "cpu", "HEADS.NUM_CLASSES": 2, "BACKBONE": {"PRETRAIN": False, **backbone}}
    return load_config(config_file, ["INPUT.SIZE_TRAIN", [64, 32], "MODEL", model, *overrides])


def create_timm_config(name, *overrides, **backbone):
    arguments = {} if name.startswith("test_") else SMALL_VIT
    return create_config(TIMM_CONFIG, *overrides, TIMM={"NAME": name, "ARGS": arguments}, **backbone)


@pytest.mark.parametrize("name", [DINOV3, "eva02_tiny_patch14_224", "beit_base_patch16_224", "vit_tiny_patch16_224"])
def test_stride_size_sets_patch_grid(name):
    backbone = build_backbone(create_timm_config(name, STRIDE_SIZE=[12, 8]))
    assert backbone(torch.randn(2, 3, 64, 32)).shape == (2, 24, 5, 3)


def test_strided_dinov3_equals_timm_on_tiled_patches():
    backbone = build_backbone(create_timm_config(DINOV3, STRIDE_SIZE=[12, 8])).eval()
    reference = timm.create_model(DINOV3, num_classes=0, **SMALL_VIT).eval()
    reference.load_state_dict(backbone.model.state_dict())
    images = torch.randn(2, 3, 64, 32)
    tiled_images = images.unfold(2, 16, 12).unfold(3, 16, 8).permute(0, 1, 2, 4, 3, 5).reshape(2, 3, 80, 48)
    torch.testing.assert_close(backbone(images).flatten(2).mT, reference.forward_features(tiled_images)[:, -15:])


@pytest.mark.parametrize("name", [DINOV3, "vit_tiny_patch16_224"])
@pytest.mark.parametrize(("key", "layer_name"), [("DROP_RATIO", "proj_drop"), ("ATT_DROP_RATE", "attn_drop")])
def test_dropout_rates_apply_to_timm_models(name, key, layer_name):
    backbone = build_model(create_timm_config(name, DROP_PATH_RATIO=0.0, **{key: 0.3})).backbone
    assert {layer.p for path, layer in backbone.named_modules() if path.endswith(layer_name)} == {0.3}
    images = torch.randn(2, 3, 64, 32)
    assert not torch.equal(backbone(images), backbone(images))


def test_zero_drop_path_ratio_overrides_timm_default():
    swin = {"NAME": "swin_tiny_patch4_window7_224", "ARGS": {"embed_dim": 12, "depths": (1, 1), "num_heads": (1, 1)}}
    backbone = build_backbone(create_config(TIMM_CONFIG, TIMM=swin, DROP_PATH_RATIO=0.0))
    images = torch.randn(64, 3, 64, 32)
    assert torch.equal(backbone(images), backbone(images))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *(("vit_tiny_patch16_224", key, True) for key in ("WITH_IBN", "WITH_SE", "WITH_NL")),
        ("vit_tiny_patch16_224", "SIE_COE", 1.0),
        ("vit_tiny_patch16_224", "DEPTH", "small"),
        ("vit_tiny_patch16_224", "STRIDE_SIZE", [20, 20]),
        ("vit_tiny_patch16_224", "TIMM.ARGS.drop_rate", 0.2),
        ("test_resnet", "STRIDE_SIZE", [12, 12]),
        ("test_resnet", "LAST_STRIDE", 2),
        ("test_resnet", "NORM", "FrozenBN"),
        ("test_resnet", "DROP_RATIO", 0.2),
        ("test_convnext", "ATT_DROP_RATE", 0.2),
    ],
)
def test_timm_backbone_rejects_ignored_key(name, key, value):
    with pytest.raises(ConfigError, match=f"MODEL.BACKBONE.{key} "):
        build_model(create_timm_config(name, **{key: value}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.BACKBONE.SIE_COE", 1.0),
        ("MODEL.BACKBONE.WITH_SE", True),
        ("MODEL.BACKBONE.WITH_NL", True),
        ("MODEL.BACKBONE.DROP_PATH_RATIO", 0.2),
        ("MODEL.BACKBONE.TIMM.NAME", "resnet50"),
        ("MODEL.HEADS.MARGIN", 0.3),
        ("MODEL.LOSSES.CIRCLE.GAMMA", 64),
        ("MODEL.QUEUE_SIZE", 16),
        ("KD.EMA.ENABLED", True),
    ],
)
def test_osnet_baseline_rejects_ignored_key(key, value):
    with pytest.raises(ConfigError, match=f"{key} .* MODEL"):
        build_model(create_config(RESNET_CONFIG, key, value, NAME="build_osnet_backbone", DEPTH="x0_25"))


def test_resnet18_rejects_non_local_blocks():
    with pytest.raises(ConfigError, match="WITH_NL True"):
        build_model(create_config(RESNET_CONFIG, DEPTH="18x", WITH_NL=True))


def test_inherited_options_of_deselected_components_are_accepted():
    overrides = ("MODEL.HEADS.CLS_LAYER", "Linear", "MODEL.LOSSES.NAME", ["CrossEntropyLoss"])
    model = build_model(create_config("configs/AGReIDv2/sbs_R50.yml", *overrides, NAME="build_resnest_backbone"))
    assert list(model.criterion.losses) == ["CrossEntropyLoss"]


@pytest.mark.usefixtures("isolated_registries")
def test_plugin_backbone_accepts_only_keys_that_it_reads():
    @BACKBONE_REGISTRY.register()
    def build_convolution_backbone(cfg):
        return torch.nn.Conv2d(3, 4, 3, cfg.MODEL.BACKBONE.LAST_STRIDE)

    model = build_model(create_config(RESNET_CONFIG, NAME="build_convolution_backbone", LAST_STRIDE=2))
    assert model.backbone.stride == (2, 2)
    with pytest.raises(ConfigError, match="WITH_IBN True"):
        build_model(create_config(RESNET_CONFIG, NAME="build_convolution_backbone", WITH_IBN=True))


@pytest.mark.usefixtures("isolated_registries")
def test_plugin_model_may_read_backbone_key():
    @META_ARCH_REGISTRY.register()
    class SideInformation(v2e.modeling.Baseline):
        def __init__(self, cfg):
            super().__init__(cfg)
            self.coefficient = cfg.MODEL.BACKBONE.SIE_COE

    cfg = create_timm_config(DINOV3, "MODEL.META_ARCHITECTURE", "SideInformation", SIE_COE=1.5)
    assert build_model(cfg).coefficient == 1.5


@pytest.mark.usefixtures("isolated_registries")
def test_checkpoint_of_wrapped_timm_backbone_keeps_stride(tmp_path):
    @BACKBONE_REGISTRY.register()
    def build_wrapped_backbone(cfg):
        return BACKBONE_REGISTRY.get("build_timm_backbone")(cfg)

    cfg = create_timm_config(DINOV3, NAME="build_wrapped_backbone", STRIDE_SIZE=[12, 8])
    Checkpoint(collect_weights(build_model(cfg)), cfg).write(tmp_path / "model.pth")
    assert v2e.load(tmp_path / "model.pth", device="cpu").network.backbone.model.patch_embed.proj.stride == (12, 8)


def test_identity_pooling_rejects_feature_map():
    model = build_model(create_timm_config("vit_tiny_patch16_224", "MODEL.HEADS.POOL_LAYER", "Identity"))
    with pytest.raises(ConfigError, match=r"MODEL\.HEADS\.POOL_LAYER to GlobalAvgPool"):
        model({"images": torch.zeros(2, 3, 64, 32), "targets": torch.arange(2)})


class InterruptedTrainer(v2e.Trainer):
    def after_epoch(self):
        self.save_for_resume(self.iter)
        raise TrainingInterrupted(2)


def test_format_2_checkpoint_keeps_ignoring_its_keys(crops, tmp_path):
    """Format 2's trainer ignored these keys, so its checkpoint is a run without them that has them in its config."""
    ignored_overrides = ("MODEL.BACKBONE", {"STRIDE_SIZE": [4, 4], "DROP_RATIO": 0.3, "SIE_COE": 1.0})
    common_overrides = ("MODEL.BACKBONE.TIMM", {"NAME": DINOV3, "ARGS": SMALL_VIT}, "DATASETS.TESTS", "AGReIDv2_A2C")
    common_overrides += ("MODEL.V2E", {"ELEVATED.ENABLED": False, "EXPLAIN.ENABLED": False}, "MODEL.DEVICE", "cpu")
    expected_results = run(build_tiny_config(tmp_path / "reference", *common_overrides))
    with pytest.raises(TrainingInterrupted):
        run(build_tiny_config(tmp_path / "run", *common_overrides), trainer=InterruptedTrainer)
    cfg = build_tiny_config(tmp_path / "run", *common_overrides, *ignored_overrides)
    path = tmp_path / "run/resume.pth"
    expected = v2e.load(path, device="cpu")
    stored_cfg = apply_overrides(expected.checkpoint.config, ignored_overrides)
    del stored_cfg.MODEL["LEGACY_KEYS"]
    torch.save(torch.load(path) | {"format_version": 2, "config": stored_cfg.dump()}, path)

    model = v2e.load(path, device="cpu")
    assert model.fingerprint == expected.fingerprint
    np.testing.assert_array_equal(model.embed(crops[:2]), expected.embed(crops[:2]))
    run(cfg, resume=True)
    final_path = tmp_path / "run/model_final.pth"
    assert_same_weights(load_saved_weights(final_path), load_saved_weights(tmp_path / "reference/model_final.pth"))
    for results in (run(cfg, resume=True), evaluate(final_path, device="cpu")):
        assert results["AGReIDv2_A2C"]["mAP"] == expected_results["AGReIDv2_A2C"]["mAP"]
    with pytest.raises(ConfigError, match="SIE_COE"):
        run(build_tiny_config(tmp_path / "new", *common_overrides, *ignored_overrides))
