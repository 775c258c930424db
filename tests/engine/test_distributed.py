"""Distributed training with several gloo processes on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fake_gpu import use_fake_gpu
from support import (
    assert_same_weights,
    build_tiny_config,
    build_train_arguments,
    extract_scores,
    load_saved_weights,
    start_command,
    wait_for_command,
)

from v2e.engine.launch import LaunchOptions, launch_run
from v2e.engine.run import run

# Runs the `v2e` command, and makes each process save its final weights and the targets of its first batch.
SAVE_RANK_SCRIPT = """
import os, sys, torch
from v2e.cli import main
from v2e.engine.trainer import Trainer

def train_and_save(self, original_train=Trainer.train):
    results = original_train(self)
    targets = next(self.data_loader.iter_batches(0))["targets"]
    state = {"model": self.model.state_dict(), "targets": targets}
    torch.save(state, self.output_dir / f"rank{os.environ['RANK']}.pt")
    return results

Trainer.train = train_and_save
sys.exit(main())
"""
BASE_OVERRIDES = ("MODEL.DEVICE", "cpu", "TEST.IMS_PER_BATCH", 8, "DATASETS.TESTS", "AGReIDv2_A2C")
SMALL_VIT_OVERRIDES = ["MODEL.BACKBONE.TIMM.ARGS", {"embed_dim": 24, "depth": 3}, "MODEL.V2E.SHARED_BLOCKS", 2]
RESNET_18_OVERRIDES = ["MODEL.BACKBONE.DEPTH", "18x", "MODEL.BACKBONE.FEAT_DIM", 512, "SOLVER.IMS_PER_BATCH", 24]


@pytest.fixture(autouse=True)
def _loopback_interface(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def read_scores(directory):
    return extract_scores(json.loads((directory / "results.json").read_text()))


def start_training(output_directory, *flags):
    arguments = build_train_arguments(output_directory, *BASE_OVERRIDES, *flags)
    return start_command(arguments, env=os.environ | {"OMP_NUM_THREADS": "1"})


@pytest.mark.end_to_end
def test_torchrun_ranks_end_with_equal_weights_and_single_process_scores(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(SAVE_RANK_SCRIPT)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={find_free_port()}", script_path, *build_train_arguments(tmp_path, *BASE_OVERRIDES)]
    wait_for_command(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))

    first_state = torch.load(tmp_path / "rank0.pt")
    second_state = torch.load(tmp_path / "rank1.pt")
    assert_same_weights(first_state["model"], second_state["model"])
    assert len(first_state["targets"]) == 8
    assert not set(first_state["targets"].tolist()) & set(second_state["targets"].tolist())
    cfg = build_tiny_config(tmp_path / "single", *BASE_OVERRIDES, "MODEL.WEIGHTS", str(tmp_path / "model_final.pth"))
    assert extract_scores(run(cfg, eval_only=True)) == pytest.approx(read_scores(tmp_path), abs=1e-3)


@pytest.mark.end_to_end
def test_num_gpus_and_num_machines_train_same_model(tmp_path):
    wait_for_command(start_training(tmp_path / "gpus", "--num-gpus", 2))
    flags = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{find_free_port()}"]
    # Each machine has a separate output directory, since machines need not share a disk.
    processes = [start_training(tmp_path / f"machine{rank}", *flags, "--machine-rank", rank) for rank in (0, 1)]
    for process in processes:
        wait_for_command(process)
    assert_same_weights(*(load_saved_weights(tmp_path / name / "model_final.pth") for name in ("gpus", "machine0")))
    assert read_scores(tmp_path / "gpus") == read_scores(tmp_path / "machine0")


@pytest.mark.parametrize(
    ("config_file", "overrides", "world_sizes"),
    [
        ("projects/V2E/configs/agreid_v2.yml", SMALL_VIT_OVERRIDES, [2, 4, 5, 8]),
        ("projects/V2E/configs/agreid_v2_plus.yml", SMALL_VIT_OVERRIDES, [4]),
        (
            "configs/AGReIDv2/bagtricks_R50.yml",
            [*RESNET_18_OVERRIDES, "DATALOADER.SAMPLER_TRAIN", "BalancedIdentitySampler"],
            [4],
        ),
    ],
    ids=["V2E", "V2E+", "BoT"],
)
def test_training_step_is_independent_of_world_size(config_file, overrides, world_sizes, tmp_path):
    """Augmentation and stochastic depth are enabled."""
    overrides = [*overrides, "MODEL.DEVICE", "cpu", "MODEL.BACKBONE.PRETRAIN", False, "SOLVER.AMP.ENABLED", False]
    overrides += ["INPUT", {"SIZE_TRAIN": [64, 32], "SIZE_TEST": [64, 32]}, "OUTPUT_DIR", str(tmp_path)]
    script_path = Path(__file__).with_name("run_distributed_step.py")
    arguments = json.dumps([[1, *world_sizes], config_file, overrides])
    subprocess.run([sys.executable, script_path, tmp_path, arguments], check=True, timeout=300)
    expected_losses, expected_gradients, expected_statistics = torch.load(tmp_path / "1.pt")
    assert expected_losses.get("loss_prototypes", expected_losses.get("loss_triplet")) > 0.1
    for world_size in world_sizes:
        losses, gradients, statistics = torch.load(tmp_path / f"{world_size}.pt")
        assert losses == pytest.approx(expected_losses, rel=1e-3, abs=1e-5)
        assert (gradients - expected_gradients).norm() < 0.01 * expected_gradients.norm()
        torch.testing.assert_close(statistics, expected_statistics, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("has_nccl", "expected_backend"), [(True, "nccl"), (False, "gloo")])
def test_launch_selects_local_gpu_and_available_backend(has_nccl, expected_backend, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, *_: calls.append(backend))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    monkeypatch.setattr("v2e.engine.launch.run", lambda cfg, *_: calls.append(cfg.MODEL.DEVICE))
    for name, value in {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 2, "WORLD_SIZE": 2, "GROUP_RANK": 0}.items():
        monkeypatch.setenv(name, str(value))
    with use_fake_gpu(device_count=4) as gpu:
        launch_run(build_tiny_config(tmp_path, "MODEL.DEVICE", "cuda:2"), LaunchOptions())
    assert calls == [expected_backend, "cuda:2"]
    assert gpu.current_device == 2
