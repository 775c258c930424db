"""Reading, writing and restoring checkpoints of v2e and of upstream fast-reid."""

import errno
import os
import tarfile

import numpy as np
import pytest
import torch
from fastreid.modeling import heads, meta_arch
from fastreid.utils.checkpoint import Checkpointer
from support import build_tiny_config

import v2e
from v2e.checkpoints.checkpoint import Checkpoint
from v2e.checkpoints.state_loading import restore_model
from v2e.config import load_config, parse_config
from v2e.engine.run import run
from v2e.engine.trainer import Trainer
from v2e.errors import ConfigError, DatasetError, FileFormatError, ModelError, NotFoundError
from v2e.io.files import WriteError
from v2e.modeling import build_model

MODEL_ZOO_NAME_BY_CURRENT_NAME = {
    "head.weight": "head.classifier.weight",
    "heads.weight": "heads.classifier.weight",
    "heads.bottleneck.0.": "heads.bnneck.",
}


class CodeExecutingPickle:
    """Creates the directory `marker_path` if it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return os.mkdir, (str(self.marker_path),)


@pytest.fixture
def checkpoint_path(trained_run):
    return trained_run / "model_final.pth"


def test_checkpoint_stores_config_and_metadata(checkpoint_path):
    checkpoint = Checkpoint.read(checkpoint_path)
    assert torch.load(checkpoint_path)["format_version"] == 3
    assert len(checkpoint.metadata.schema) == 88
    assert checkpoint.config.INPUT.SIZE_TEST == [64, 32]
    assert checkpoint.metadata.is_synthetic is True


def test_restore_model_uses_stored_pixel_statistics(checkpoint_path):
    cfg = build_tiny_config("unused", "MODEL.PIXEL_MEAN", [0, 0, 0], "MODEL.PIXEL_STD", [1, 1, 1])
    model = restore_model(Checkpoint.read(checkpoint_path), cfg)
    assert model.pixel_mean.flatten().tolist() == model.pixel_std.flatten().tolist() == [127.5] * 3


@pytest.mark.parametrize("config_name", ["bagtricks_R50", "sbs_R50", "mgn_R50"])
@pytest.mark.parametrize("has_model_zoo_names", [False, True])
def test_upstream_checkpoint_gives_upstream_embeddings(config_name, has_model_zoo_names, tmp_path, caplog):
    overrides = ["MODEL.BACKBONE.PRETRAIN", False, "MODEL.HEADS.NUM_CLASSES", 5, "MODEL.DEVICE", "cpu"]
    cfg = load_config(f"configs/Market1501/{config_name}.yml", overrides)
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        for module in (meta_arch.baseline, meta_arch.mgn):
            patch.setattr(module, "build_heads", heads.EmbeddingHead)
        upstream_model = getattr(meta_arch, cfg.MODEL.META_ARCHITECTURE)(cfg).eval()
    for layer in upstream_model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_var.uniform_(1.5, 2.5)
    Checkpointer(upstream_model, str(tmp_path)).save("upstream", epoch=3, metric=np.float64(90))
    if has_model_zoo_names:
        weights = upstream_model.state_dict()
        for current_name, model_zoo_name in MODEL_ZOO_NAME_BY_CURRENT_NAME.items():
            weights = {key.replace(current_name, model_zoo_name): tensor for key, tensor in weights.items()}
        torch.save({"model": {**weights, "pixel_mean": upstream_model.pixel_mean}}, tmp_path / "upstream.pth")
    caplog.clear()
    model = restore_model(Checkpoint.read(tmp_path / "upstream.pth"), cfg)
    images = 255 * torch.rand(2, 3, 96, 32)
    with torch.no_grad():
        torch.testing.assert_close(model(images), upstream_model(images.clone()), atol=1e-5, rtol=1e-5)
    assert not caplog.text


@pytest.mark.parametrize(
    ("overrides", "error_type", "pattern"),
    [
        (["MODEL.WEIGHTS", ""], ConfigError, r"MODEL\.WEIGHTS"),
        (["MODEL.WEIGHTS", "missing.pth"], NotFoundError, r"missing\.pth"),
        (["MODEL.BACKBONE.TIMM.ARGS.depth", 4], ModelError, r"Missing keys.*: backbone\.blocks\.3"),
        (["MODEL.BACKBONE.TIMM.ARGS.depth", 2], ModelError, r"Unexpected keys: backbone\.blocks\.2"),
        (["MODEL.HEADS.POOL_LAYER", "GlobalAvgPool"], ModelError, r"MODEL\.HEADS\.POOL_LAYER"),
    ],
)
def test_evaluation_rejects_missing_or_mismatched_weights(checkpoint_path, tmp_path, overrides, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        run(build_tiny_config(tmp_path, "MODEL.WEIGHTS", str(checkpoint_path), *overrides), eval_only=True)
    assert not (tmp_path / "results.json").exists()


def test_read_rejects_truncated_file(checkpoint_path, tmp_path):
    (tmp_path / "partial.pth").write_bytes(checkpoint_path.read_bytes()[:5000])
    with pytest.raises(FileFormatError, match=r"partial\.pth.*truncated"):
        Checkpoint.read(tmp_path / "partial.pth")


def test_read_rejects_newer_format_version(tmp_path):
    torch.save({"format_version": 99}, tmp_path / "newer.pth")
    with pytest.raises(FileFormatError, match=r"newer\.pth.*Upgrade v2e"):
        Checkpoint.read(tmp_path / "newer.pth")


def test_read_rejects_pickle_without_executing_it(tmp_path):
    torch.save({"model": CodeExecutingPickle(tmp_path / "marker")}, tmp_path / "unsafe.pth")
    with pytest.raises(FileFormatError, match=r"unsafe\.pth.*execute code"):
        Checkpoint.read(tmp_path / "unsafe.pth")
    assert not (tmp_path / "marker").exists()


def test_read_rejects_tar_format(tmp_path):
    with tarfile.open(tmp_path / "legacy.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    with pytest.raises(FileFormatError, match=r"legacy\.pth.* tar "):
        Checkpoint.read(tmp_path / "legacy.pth")


def test_read_accepts_numpy_values_outside_state_dict(tmp_path):
    values = [np.bool_(True), np.uint8(1), np.float16(1), np.str_("a"), np.array(["a"]), np.arange(3, dtype=np.int16)]
    torch.save({"model": {"weight": torch.ones(1)}, "extras": values}, tmp_path / "upstream.pth")
    assert list(Checkpoint.read(tmp_path / "upstream.pth").weights) == ["weight"]


def test_write_keeps_previous_file_if_disk_is_full(checkpoint_path, tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model.pth").write_bytes(b"previous content")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(WriteError, match="No space left"):
        Checkpoint.read(checkpoint_path).write(tmp_path / "model.pth")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous content"]


def test_fine_tuning_reinitializes_classifier_and_keeps_backbone(checkpoint_path, tmp_path):
    weights = Checkpoint.read(checkpoint_path).weights
    trainer = Trainer(build_tiny_config(tmp_path, "MODEL.WEIGHTS", str(checkpoint_path)))
    trainer.resume_or_load(resume=False)
    assert len(trainer.model.heads.weight) == 24 != len(weights["heads.weight"])
    assert torch.equal(trainer.model.backbone.stem.prefix.cpu(), weights["backbone.stem.prefix"])


def test_fine_tuning_rejects_validation_identities_that_were_trained_on(checkpoint_path, tmp_path):
    with pytest.raises(DatasetError, match=r"VALIDATION_IDENTITIES to 16\b"):
        run(build_tiny_config(tmp_path, "MODEL.WEIGHTS", str(checkpoint_path), "DATASETS.VALIDATION_IDENTITIES", 17))


def test_model_zoo_file_keeps_trained_gem_exponent(tmp_path):
    def create_config(pool_layer):
        overrides = ["MODEL.BACKBONE", {"PRETRAIN": False, "DEPTH": "18x"}, "MODEL.HEADS.POOL_LAYER", pool_layer]
        return load_config("configs/Market1501/bagtricks_R50.yml", overrides)

    weights = build_model(create_config("GeneralizedMeanPoolingP")).state_dict()
    torch.save({"model": weights | {"heads.pool_layer.p": torch.tensor([2.5])}}, tmp_path / "zoo.pth")
    (tmp_path / "config.yaml").write_text(create_config("GeneralizedMeanPooling").dump())
    assert v2e.load(tmp_path / "zoo.pth").network.heads.pool_layer.p.item() == 2.5


def test_files_from_before_fast_reid_1_3_are_rejected(tmp_path):
    config_path = tmp_path / "config.yaml"
    config_path.write_text("INPUT: {DO_PAD: true, PADDING: 10}")
    torch.save({"model": {"b1_pool.0.p": torch.ones(1)}}, tmp_path / "mgn.pth")
    with pytest.raises(ConfigError, match=r"INPUT\.DO_PAD"):
        load_config(config_path)
    with pytest.raises(ConfigError, match=r"INPUT\.PADDING"):
        v2e.load(tmp_path / "mgn.pth")
    with pytest.raises(ModelError, match=r"mgn\.pth"):
        v2e.load(tmp_path / "mgn.pth", config_file="configs/Market1501/mgn_R50.yml")


def test_stored_config_migrates_renamed_architecture():
    cfg = parse_config("MODEL: {META_ARCHITECTURE: AttributeRecogniser}", "old")
    assert cfg.MODEL.META_ARCHITECTURE == "AttributeBaseline"
