import pytest
import torch
from fastreid.solver import build_optimizer as build_upstream_optimizer
from support import PAPER_STREAM_3_OVERRIDES, build_tiny_config

from v2e.config import apply_overrides, create_default_config
from v2e.engine.optimizer import GradientClipper, build_optimizer
from v2e.modeling import build_model


def build_three_stream_model(*overrides):
    cfg = build_tiny_config("unused", "MODEL.HEADS.NUM_CLASSES", 4, "MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", 7, *overrides)
    return cfg, build_model(cfg)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Lamb", "RAdam", "upstream"])
def test_optimizer_updates_weights_after_zero_grad(name):
    model = torch.nn.Linear(3, 2)
    initial_weight = model.weight.detach().clone()
    if name == "upstream":
        optimizer = build_upstream_optimizer(create_default_config(), model)[0]
    else:
        optimizer = build_optimizer(apply_overrides(create_default_config(), ["SOLVER.OPT", name]), model)
    optimizer.zero_grad()
    model(torch.ones(1, 3)).sum().backward()
    optimizer.step()
    assert (model.weight < initial_weight).all()


def test_learning_rates_combine_factors_and_layer_decay():
    solver = {"BASE_LR": 1, "HEADS_LR_FACTOR": 10, "EXPLAIN_LR_FACTOR": 3, "LAYER_DECAY": 0.5}
    cfg, model = build_three_stream_model("SOLVER", solver, *PAPER_STREAM_3_OVERRIDES)
    groups = build_optimizer(cfg, model).param_groups
    lr_by_parameter = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    expected = {
        "backbone.stem.positions": 0.125,
        "backbone.blocks.2.mlp.fc1.weight": 0.5,
        "elevated_tail.0.0.mlp.fc1.weight": 0.5,
        "explain_tail.0.0.mlp.fc1.weight": 1.5,
        "heads.weight": 10,
        "elevated_head.fusion.weight": 10,
        "explain_head.attend.weight": 30,
    }
    assert {name: lr_by_parameter[model.get_parameter(name)] for name in expected} == expected


def test_clipping_uses_global_norm_without_localization_network():
    cfg, model = build_three_stream_model()
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in weights.items():
        weight.grad = torch.full_like(weight, 1000.0 if "localiser" in name else 1.0)  # a state-dict key
    unclipped_norm = GradientClipper(cfg, model)()
    main_gradients = torch.cat([weight.grad.flatten() for name, weight in weights.items() if "localiser" not in name])
    assert main_gradients.norm().item() == pytest.approx(5, rel=1e-3)
    assert main_gradients.min() == main_gradients.max()
    assert unclipped_norm.item() == pytest.approx(len(main_gradients) ** 0.5, rel=1e-3)


def test_sgd_update_is_correct_after_first_step_overflows():
    model = torch.nn.Linear(300, 1, bias=False)
    initial_weight = model.weight.clone()
    scaler = torch.GradScaler("cpu")
    solver = {"OPT": "SGD", "BASE_LR": 1, "WEIGHT_DECAY": 0}
    optimizer = build_optimizer(apply_overrides(create_default_config(), ["SOLVER", solver]), model)
    for loss_factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(loss_factor * model.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(model.weight, initial_weight - 1)
