"""The properties that make a training step fast on a GPU, tested without one."""

from functools import partial

import pytest
import torch
from fastreid.layers import any_softmax
from support import DEMO_CONFIG, PAPER_STREAM_3_OVERRIDES, build_tiny_config, run_steps
from torch._dynamo.backends.common import aot_autograd

from v2e.config import load_config
from v2e.engine.compilation import select_compile_mode, should_compile
from v2e.engine.trainer import Trainer
from v2e.modeling import build_model
from v2e.modeling.heads.embedding import apply_margin

SMALL_MODEL_OVERRIDES = [
    *("MODEL.DEVICE", "cpu", "MODEL.BACKBONE.PRETRAIN", False, "MODEL.HEADS.NUM_CLASSES", 4),
    *("MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", 5, "INPUT.SIZE_TRAIN", [96, 32]),
]
RESNET_18_OVERRIDES = ["MODEL.BACKBONE.DEPTH", "18x", "MODEL.BACKBONE.FEAT_DIM", 512]
CONFIG_BY_MODEL = {
    "V2E": (DEMO_CONFIG, []),
    "V2E+": (
        DEMO_CONFIG,
        ["MODEL.HEADS.CLS_LAYER", "CosSoftmax", "MODEL.LOSSES.NAME", ["CrossEntropyLoss", "PrototypeLoss"]],
    ),
    "V2E with the paper's losses": (DEMO_CONFIG, PAPER_STREAM_3_OVERRIDES),
    "BoT": ("configs/Market1501/bagtricks_R50.yml", RESNET_18_OVERRIDES),
    "SBS": ("configs/Market1501/sbs_R50.yml", []),
    "MGN": ("configs/Market1501/mgn_R50.yml", []),
    "ViT": ("configs/Market1501/vit_cls.yml", ["MODEL.BACKBONE.DEPTH", "small"]),
    "DaRe": ("projects/AttributeSearch/configs/dare.yml", RESNET_18_OVERRIDES),
}


def build_model_and_batch(model_name):
    config_file, overrides = CONFIG_BY_MODEL[model_name]
    batch = {
        "images": 255 * torch.rand(4, 3, 96, 32),
        "targets": torch.arange(4) // 2,
        "camids": torch.arange(4),
        "attributes": torch.rand(4, 5) < 0.5,
    }
    return build_model(load_config(config_file, [*SMALL_MODEL_OVERRIDES, *overrides])).train(), batch


def train_and_read_metrics(step_count, output_directory, *overrides):
    torch.compiler.reset()
    cfg = build_tiny_config(output_directory, "MODEL.DEVICE", "cpu", "MODEL.BACKBONE.DROP_PATH_RATIO", 0.0, *overrides)
    trainer = Trainer(cfg)
    run_steps(trainer, range(step_count))
    return trainer.read_metrics()


@pytest.mark.parametrize("model_name", CONFIG_BY_MODEL)
def test_training_forward_traces_as_one_graph_without_recompiling(model_name):
    model, batch = build_model_and_batch(model_name)
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled_model = torch.compile(model, fullgraph=True, dynamic=False, backend=record_graph)
    for seed in (1, 2):
        batch |= {"targets": batch["targets"].flip(0), "img_paths": [f"{seed}.jpg"] * 4}
        torch.manual_seed(seed)
        losses = compiled_model(batch)
    assert len(graphs) == 1
    if not model_name.startswith("V2E"):  # stream 3 reads running statistics, which the earlier steps have updated
        torch.manual_seed(2)
        torch.testing.assert_close(losses, model(batch))


@pytest.mark.parametrize("model_name", CONFIG_BY_MODEL)
def test_forward_and_backward_do_not_synchronize(model_name):
    """Tensors on the meta device have no values, so an operation that would synchronize raises an error."""
    model, batch = build_model_and_batch(model_name)
    meta_batch = {key: value.to("meta") for key, value in batch.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # autocast has no meta support
        sum(model.to("meta")(meta_batch).values()).backward()
    assert sum(weight.grad is not None for weight in model.parameters()) > 20


@pytest.mark.parametrize("layer_name", any_softmax.__all__)
def test_margin_logits_and_gradients_equal_upstream(layer_name):
    layer = getattr(any_softmax, layer_name)(5, 30, 0.35)
    targets = torch.tensor([0, 4, 2])
    cosines = (1.8 * torch.rand(3, 5, generator=torch.manual_seed(0)) - 0.9).requires_grad_()
    logits = apply_margin(layer, cosines, targets)
    expected_logits = layer(cosines.clone(), targets)
    torch.testing.assert_close(logits, expected_logits)
    torch.testing.assert_close(
        torch.autograd.grad(logits.square().sum(), cosines),
        torch.autograd.grad(expected_logits.square().sum(), cosines),
    )


@pytest.mark.parametrize(
    ("policy", "device_type", "step_count", "expected"),
    [
        ("auto", "cuda", 10**5, True),
        ("auto", "cuda", 100, False),
        ("auto", "cpu", 10**5, False),
        ("never", "cuda", 10**5, False),
        ("always", "cpu", 1, True),
    ],
)
def test_auto_policy_compiles_only_long_gpu_runs(policy, device_type, step_count, expected):
    assert should_compile(policy, torch.device(device_type), step_count) == expected


@pytest.mark.parametrize(
    ("device_type", "process_count", "expected"), [("cuda", 1, True), ("cuda", 2, None), ("cpu", 1, None)]
)
def test_cuda_graphs_are_enabled_only_for_single_gpu_process(device_type, process_count, expected):
    mode = select_compile_mode(torch.device(device_type), process_count)
    assert torch._inductor.list_mode_options(mode or "default").get("triton.cudagraphs") == expected


def test_compiled_float16_has_same_loss_scale_as_eager(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager_decomp_partition"))
    solver = {"OPT": "SGD", "BASE_LR": 0.03, "IMS_PER_BATCH": 8, "AMP": {"ENABLED": True, "DTYPE": "float16"}}
    eager_metrics = train_and_read_metrics(25, tmp_path, "SOLVER", solver, "SOLVER.COMPILE", "never")
    compiled_metrics = train_and_read_metrics(25, tmp_path, "SOLVER", solver, "SOLVER.COMPILE", "always")
    assert compiled_metrics["loss_scale"] == eager_metrics["loss_scale"] >= 1024
    assert compiled_metrics["total_loss"] == pytest.approx(eager_metrics["total_loss"], rel=0.02)


@pytest.mark.parametrize("failing_compiler", ["fw_compiler", "bw_compiler"])
def test_compiler_failure_falls_back_to_eager_with_one_warning(failing_compiler, tmp_path, monkeypatch, caplog, capfd):
    attempts = []

    def raise_compiler_error(*_):
        attempts.append(failing_compiler)
        raise RuntimeError("Cannot find a working triton installation.\nEither the package is not installed")

    backend = aot_autograd(**{"fw_compiler": lambda graph, _: graph, failing_compiler: raise_compiler_error})
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    overrides = ["MODEL.V2E.ELEVATED.ENABLED", False, "MODEL.V2E.EXPLAIN.ENABLED", False]
    metrics = train_and_read_metrics(3, tmp_path, *overrides, "SOLVER.COMPILE", "always")
    assert metrics == train_and_read_metrics(3, tmp_path, *overrides, "SOLVER.COMPILE", "never")
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "eager mode (RuntimeError: Cannot find a working triton installation. Either" in warning
    assert len(attempts) == 1
    assert capfd.readouterr().err == ""
