"""Checkpoints keep the names and digests that release 43a9963 gave them. Never regenerate the fixtures."""

import json
from dataclasses import replace

import pytest
from fastreid.data.datasets import DATASET_REGISTRY
from fastreid.modeling import META_ARCH_REGISTRY
from support import RELEASE_FIXTURES
from torch import nn

import v2e
from v2e.checkpoints.checkpoint import Checkpoint, collect_weights
from v2e.checkpoints.run_signature import compute_recipe_digest
from v2e.compat.registry import get_registry_entries
from v2e.config import apply_overrides, create_builtin_config, flatten_config
from v2e.data.samplers import SAMPLER_REGISTRY
from v2e.engine.optimizer import build_optimizer
from v2e.evaluation import SCORER_REGISTRY
from v2e.modeling import LOSS_REGISTRY, build_model
from v2e.modeling.build import REGISTRY_BY_KEY


def read_fixture(path):
    return json.loads((RELEASE_FIXTURES / path).read_text())


ARCHITECTURES = {path.stem: read_fixture(path) for path in sorted(RELEASE_FIXTURES.glob("architectures/*.json"))}


def build_config(name):
    return apply_overrides(create_builtin_config(), ARCHITECTURES[name]["overrides"])


@pytest.fixture(scope="module", params=ARCHITECTURES)
def built_architecture(request):
    """The config, the model with its training-only modules, and the fixture of one architecture."""
    cfg = build_config(request.param)
    model = build_model(cfg)
    model.prepare_training(None, None)
    return cfg, model, ARCHITECTURES[request.param]


def test_state_dict_keys_and_shapes_are_unchanged(built_architecture):
    _, model, expected = built_architecture
    assert {key: list(tensor.shape) for key, tensor in collect_weights(model).items()} == expected["shapes"]


def test_optimizer_groups_are_unchanged(built_architecture):
    """resume.pth identifies groups and parameters by index, so their order is part of the format."""
    cfg, model, expected = built_architecture
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups = [
        {
            "base_lr": group["base_lr"],
            "starts_frozen": group["starts_frozen"],
            "params": [names[parameter] for parameter in group["params"]],
        }
        for group in build_optimizer(cfg, model).param_groups
    ]
    assert groups == expected["param_groups"]


def test_recipe_digest_is_unchanged(built_architecture):
    cfg, _, expected = built_architecture
    assert compute_recipe_digest(cfg, {"data": "0123"}) == expected["recipe_digest"]


def test_fixtures_cover_every_builtin_architecture_and_loss_with_weights():
    def list_builtin_entries(registry):
        return {
            name: entry for name, entry in get_registry_entries(registry).items() if entry.__module__.startswith("v2e.")
        }

    configs = [build_config(name) for name in ARCHITECTURES]
    assert {cfg.MODEL.META_ARCHITECTURE for cfg in configs} == list_builtin_entries(META_ARCH_REGISTRY).keys()
    losses = {name: build_loss(configs[0]) for name, build_loss in list_builtin_entries(LOSS_REGISTRY).items()}
    losses_with_weights = {name for name, loss in losses.items() if isinstance(loss, nn.Module) and loss.state_dict()}
    assert losses_with_weights
    assert losses_with_weights <= {name for cfg in configs for name in cfg.MODEL.LOSSES.NAME}


def test_no_config_key_is_removed():
    assert set(read_fixture("config_keys.json")) - flatten_config(create_builtin_config()).keys() == set()


@pytest.mark.parametrize(
    "registry",
    [*REGISTRY_BY_KEY.values(), LOSS_REGISTRY, DATASET_REGISTRY, SAMPLER_REGISTRY, SCORER_REGISTRY],
    ids=lambda registry: registry._name,
)
def test_no_registered_name_is_removed(registry):
    """Configs and plugins refer to a registered class or function by its Python name."""
    assert set(read_fixture("registered_names.json")[registry._name]) - get_registry_entries(registry).keys() == set()


@pytest.mark.parametrize("expected", read_fixture("fingerprints.json"), ids=["flipped", "cropped"])
def test_model_fingerprint_is_unchanged(expected, tmp_path):
    (path,) = RELEASE_FIXTURES.glob("indexing/gallery/model-*.pth")
    checkpoint = Checkpoint.read(path)
    replace(checkpoint, config=apply_overrides(checkpoint.config, expected["overrides"])).write(tmp_path / "model.pth")
    assert v2e.load(tmp_path / "model.pth", "cpu").fingerprint == expected["fingerprint"]
