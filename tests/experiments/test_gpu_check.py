from functools import partial

import pytest
import torch

from v2e.cli import main
from v2e.engine import train_step
from v2e.experiments import gpu_check

SMALL_MODEL_OVERRIDES = [
    *("MODEL.BACKBONE.TIMM.ARGS.depth", "1", "MODEL.BACKBONE.TIMM.ARGS.embed_dim", "24"),
    *("MODEL.V2E.SHARED_BLOCKS", "1"),
    *("MODEL.BACKBONE.DEPTH", "18x", "MODEL.BACKBONE.FEAT_DIM", "512", "INPUT.SIZE_TRAIN", "[32,16]"),
    *("INPUT.SIZE_TEST", "[32,16]", "SOLVER.IMS_PER_BATCH", "8", "MODEL.DEVICE", "cpu"),
]


class ScaledLossForward(train_step.CompiledForward):
    def __call__(self, batch):
        return {name: 1.2 * value for name, value in self.eager(batch).items()}


@pytest.mark.parametrize(
    ("forward_class", "exit_status", "line_prefix"),
    [(train_step.CompiledForward, 0, "ok "), (ScaledLossForward, 1, "FAILED")],
)
def test_check_gpu_compares_compiled_training_and_prints_speeds(
    forward_class, exit_status, line_prefix, monkeypatch, capsys
):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr(train_step, "CompiledForward", forward_class)
    monkeypatch.delitem(gpu_check.UPSTREAM_CONFIG_FILES, "ViT-B")
    assert main(["check-gpu", "--steps", "2", *SMALL_MODEL_OVERRIDES]) == exit_status
    lines = capsys.readouterr().out.splitlines()
    assert "Upstream fast-reid" in lines[2]
    assert lines[3].startswith(line_prefix)
    assert "772,920 steps would take" in lines[-1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_check_gpu_fails_without_gpu(capsys):
    assert main(["check-gpu"]) == 1
    assert "No GPU was found" in capsys.readouterr().err
