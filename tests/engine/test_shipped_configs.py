"""Every shipped config loads. Each distinct recipe, at a small input size, trains for a step and is evaluated."""

import pytest
import torch
from support import REPO_ROOT

from v2e.config import flatten_config, load_config
from v2e.data.datasets import load_protocols
from v2e.engine.trainer import Trainer
from v2e.retrieval import evaluate

CONFIG_FILES = [
    str(path.relative_to(REPO_ROOT))
    for path in sorted([*REPO_ROOT.glob("configs/*/*.yml"), *REPO_ROOT.glob("projects/*/configs/**/*.yml")])
    # The example and fine-tuning configs need a plugin or a trained model, and have separate tests.
    if not path.name.startswith(("Base", "finetune")) and "Example" not in path.parts
]
# The first substring that occurs in a config's path determines its dataset.
DATASET_BY_SUBSTRING = {
    "agreid_v1": "AGReIDv1",
    "agreid": "AGReIDv2",
    "market": "Market1501",
    "uav": "UAVHuman",
    "cargo": "CARGO",
    "peta": "PETA",
    "dare": "Market1501",
    "ablations": "AGReIDv2",
    "demo": "AGReIDv2",
}
# Fewer blocks for the timm models with these name prefixes, to keep the test fast.
DEPTH_OVERRIDES_BY_PREFIX = {
    "vit_": ["MODEL.BACKBONE.TIMM.ARGS.depth", 2, "MODEL.V2E.SHARED_BLOCKS", 1],
    "swin": ["MODEL.BACKBONE.TIMM.ARGS.depths", (1, 2, 1, 1)],
}


def get_recipe_key(config_file):
    """Return a string that is equal for configs that differ only in their datasets and output directory."""
    values = flatten_config(load_config(config_file))
    return repr({key: value for key, value in values.items() if not key.startswith(("DATASETS", "OUTPUT"))})


def load_small_config(config_file, output_directory):
    overrides = [
        *("DATASETS", {"NAMES": ["AGReIDv2"], "TESTS": ["AGReIDv2_A2C"], "VALIDATION_IDENTITIES": 0}),
        *("SOLVER", {"IMS_PER_BATCH": 4, "FREEZE_ITERS": 0, "WARMUP_ITERS": 0}, "DATALOADER.NUM_INSTANCE", 2),
        *("INPUT", {"SIZE_TRAIN": [96, 32], "SIZE_TEST": [96, 32]}, "MODEL.V2E.ELEVATED.SIZE", [48, 32]),
        *("MODEL.BACKBONE.PRETRAIN", False, "TEST.FLIP.ENABLED", False, "TEST.PRECISION", "float32"),
        *("OUTPUT_DIR", str(output_directory)),
    ]
    backbone = load_config(config_file).MODEL.BACKBONE
    if backbone.NAME == "build_timm_backbone":
        overrides += DEPTH_OVERRIDES_BY_PREFIX.get(backbone.TIMM.NAME[:4], [])
    return load_config(config_file, overrides)


@pytest.fixture(scope="module")
def configs_by_file():
    return {config_file: load_config(config_file) for config_file in CONFIG_FILES}


def test_config_trains_on_dataset_named_in_its_path(configs_by_file):
    for config_file, cfg in configs_by_file.items():
        expected_name = next(name for text, name in DATASET_BY_SUBSTRING.items() if text in config_file.lower())
        assert (expected_name,) == cfg.DATASETS.NAMES


def test_configs_have_distinct_output_directories(configs_by_file):
    assert len({cfg.OUTPUT_DIR for cfg in configs_by_file.values()}) == len(configs_by_file)


@pytest.mark.parametrize("config_file", list({get_recipe_key(path): path for path in CONFIG_FILES}.values()))
def test_config_trains_and_evaluates(config_file, tmp_path):
    trainer = Trainer(load_small_config(config_file, tmp_path))
    model = trainer.model
    initial_weights = {name: weight.clone() for name, weight in model.named_parameters() if weight.requires_grad}
    trainer.iter = 0
    trainer.run_step()
    assert trainer.read_metrics()["total_loss"] > 0
    # This loss's classifier is initialized to zero, so the first step gives the other layers no gradient.
    if trainer.cfg.MODEL.LOSSES.NAME == ("AttributeLoss",):
        trainer.run_step()
    changed_count = sum(not torch.equal(weight, model.get_parameter(name)) for name, weight in initial_weights.items())
    assert changed_count > len(initial_weights) / 2

    # The reported mAP must equal that of the embeddings that the network returned for each image.
    embedding_by_path = {}
    model.register_forward_hook(
        lambda _, inputs, embeddings: embedding_by_path.update(zip(inputs[0]["img_paths"], embeddings.cpu()))
    )
    reported_map = trainer.test(trainer.cfg, model)["AGReIDv2_A2C"]["mAP"]
    (protocol,) = load_protocols("AGReIDv2_A2C")
    if trainer.cfg.MODEL.META_ARCHITECTURE == "DaRe":  # its evaluation calls exits(), which bypasses the hook
        for batch in trainer.build_test_loader(trainer.cfg, protocol.name)[0]:
            model.eval()(batch)
    splits = (protocol.query, protocol.gallery)
    embeddings = [torch.stack([embedding_by_path[sample.path] for sample in split]).detach() for split in splits]
    identities = [[sample.identity for sample in split] for split in splits]
    cameras = [[sample.camera for sample in split] for split in splits]
    expected_scores = evaluate(*embeddings, *identities, *cameras, metric=trainer.cfg.TEST.METRIC)
    assert reported_map == pytest.approx(100 * expected_scores.mAP)
