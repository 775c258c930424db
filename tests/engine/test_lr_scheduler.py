from types import SimpleNamespace

import pytest
import torch
from fastreid.engine.hooks import LRScheduler
from fastreid.solver import build_lr_scheduler as build_upstream_lr_scheduler
from fastreid.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from v2e.config import apply_overrides, create_default_config, load_config
from v2e.engine.lr_scheduler import LearningRateSchedule


@pytest.mark.filterwarnings("ignore:Detected call of")
@given(st.sampled_from(["MultiStepLR", "CosineAnnealingLR"]), st.integers(1, 5), st.integers(0, 9), st.integers(0, 4))
def test_schedule_equals_upstream_scheduler(name, steps_per_epoch, warmup_steps, delay_epochs):
    solver = {"SCHED": name, "WARMUP_ITERS": warmup_steps, "DELAY_EPOCHS": delay_epochs, "MAX_EPOCH": 14}
    cfg = apply_overrides(create_default_config(), ["SOLVER", solver, "SOLVER.STEPS", [2, 4]])
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    trainer = SimpleNamespace(
        iter=0, warmup_iters=warmup_steps, delay_epochs=delay_epochs, grad_scaler=None, storage=EventStorage()
    )
    hook = LRScheduler(optimizer, build_upstream_lr_scheduler(cfg, optimizer, steps_per_epoch))
    hook.trainer = trainer
    schedule = LearningRateSchedule.from_config(cfg, steps_per_epoch)
    for trainer.epoch in range(14):
        for _ in range(steps_per_epoch):
            assert schedule.compute_learning_rate(0.1, trainer.iter) == pytest.approx(optimizer.param_groups[0]["lr"])
            hook.after_step()
            trainer.iter += 1
        hook.after_epoch()


@pytest.mark.parametrize(("delay_epochs", "expected"), [(2, [1, 1, 1, 0.75, 0.25]), (60, [1, 1, 1, 1, 0.5])])
def test_late_linear_decays_linearly_after_delay(delay_epochs, expected):
    schedule = LearningRateSchedule("LateLinear", 2, 4, delay_epochs=delay_epochs)
    assert [schedule.compute_learning_rate(1, step) for step in (0, 3, 4, 5, 7)] == expected


def test_late_exponential_decays_by_gamma_in_second_half():
    schedule = LearningRateSchedule("LateExponential", 10, 10, gamma=1e-3)
    learning_rates = [schedule.compute_learning_rate(1, step) for step in (0, 50, 75, 100)]
    assert learning_rates == pytest.approx([1, 1, 1e-3**0.5, 1e-3])


@pytest.mark.parametrize(("steps_per_epoch", "expected"), [(202, "after epochs [49, 99]"), (3, "SOLVER.WARMUP_ITERS")])
def test_summary_shows_effective_milestones_or_excessive_warmup(steps_per_epoch, expected):
    cfg = load_config("configs/Market1501/bagtricks_R50.yml")
    assert expected in LearningRateSchedule.from_config(cfg, steps_per_epoch).format_summary()
