"""Starts a run in one process, in spawned worker processes, or as a worker of torchrun."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from fastreid.config import CfgNode

from v2e.config import apply_overrides
from v2e.engine.run import run
from v2e.errors import InvalidArgumentError
from v2e.plugins import list_loaded_plugins, load_plugin
from v2e.utils.device import validate_device
from v2e.utils.logging import run_command

# The other processes wait in a barrier while the main process scores a large test set.
PROCESS_GROUP_TIMEOUT = timedelta(hours=2)

MessageFormatter = Callable[[str], str]


@dataclass(frozen=True)
class LaunchOptions:
    """The processes of a run.

    Attributes:
        num_gpus: the number of processes on each machine.
        num_machines: the number of machines.
        machine_rank: the index of this machine.
        dist_url: the rendezvous URL. "auto" uses a temporary file, and works on one machine only.
    """

    num_gpus: int = 1
    num_machines: int = 1
    machine_rank: int = 0
    dist_url: str = "auto"

    @property
    def world_size(self) -> int:
        return self.num_gpus * self.num_machines


def launch_run(
    cfg: CfgNode,
    options: LaunchOptions,
    eval_only: bool = False,
    resume: bool = False,
    format_message: MessageFormatter | None = None,
) -> int:
    """Call `run(cfg, eval_only, resume)` in every process, and return the exit status.

    With MODEL.DEVICE cpu, the processes share the CPU and communicate through gloo. Under torchrun, its environment
    variables replace `options`. Spawned workers apply `format_message`, which must be picklable, to their errors and
    log lines.
    """
    if "LOCAL_WORLD_SIZE" in os.environ:
        _run_in_process_group(int(os.environ["LOCAL_RANK"]), cfg, _read_torchrun_options(), eval_only, resume)
        return 0
    if min(options.num_gpus, options.num_machines) < 1:
        raise InvalidArgumentError(
            f"`num_gpus` and `num_machines` must be at least 1, got {options.num_gpus} and {options.num_machines}."
        )
    if not 0 <= options.machine_rank < options.num_machines:
        raise InvalidArgumentError(
            f"`machine_rank` must be at least 0 and less than `num_machines` ({options.num_machines}), "
            f"got {options.machine_rank}."
        )
    if options.world_size == 1:
        run(cfg, eval_only, resume)
        return 0
    if cfg.MODEL.DEVICE != "cpu":
        _validate_gpu_count(cfg, options.num_gpus)
    if options.dist_url == "auto" and options.num_machines > 1:
        raise InvalidArgumentError(
            f"`num_machines` is {options.num_machines}. Pass `dist_url` tcp://HOST:PORT, with the address of machine 0."
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        if options.dist_url == "auto":
            options = replace(options, dist_url=Path(temporary_directory, "rendezvous").as_uri())
        return _spawn_workers(cfg, options, eval_only, resume, format_message)


def _read_torchrun_options() -> LaunchOptions:
    local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
    machine_count = int(os.environ["WORLD_SIZE"]) // local_world_size
    return LaunchOptions(local_world_size, machine_count, int(os.environ["GROUP_RANK"]), "env://")


def _get_first_gpu_index(cfg: CfgNode) -> int:
    """Return N for MODEL.DEVICE cuda:N, or else 0. The processes of a machine use consecutive GPUs from there."""
    index = cfg.MODEL.DEVICE.partition(":")[2]
    return int(index) if index.isdecimal() else 0


def _validate_gpu_count(cfg: CfgNode, num_gpus: int) -> None:
    first_index = _get_first_gpu_index(cfg)
    device_count = torch.cuda.device_count()
    if device_count == 0:
        validate_device(cfg.MODEL.DEVICE)  # reports why torch cannot use a GPU
    if first_index + num_gpus > device_count:
        raise InvalidArgumentError(
            f"`num_gpus` is {num_gpus}, starting at GPU {first_index}, but torch detects {device_count} GPUs."
        )


def _spawn_workers(
    cfg: CfgNode, options: LaunchOptions, eval_only: bool, resume: bool, format_message: MessageFormatter | None
) -> int:
    plugin_sources = [plugin.source for plugin in list_loaded_plugins()]
    arguments = (plugin_sources, cfg, options, eval_only, resume, format_message)
    context = torch.multiprocessing.spawn(_run_worker, arguments, options.num_gpus, join=False)
    assert context is not None
    # The workers save a checkpoint before they stop, so this process forwards signals and waits.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda received_signal, _: os.kill(context.pids()[0], received_signal))
    try:
        while not context.join(grace_period=10):
            pass
    except torch.multiprocessing.ProcessExitedException as error:  # the worker has printed its error message
        return abs(error.exit_code)
    return 0


def _run_worker(
    local_rank: int,
    plugin_sources: list[str],
    cfg: CfgNode,
    options: LaunchOptions,
    eval_only: bool,
    resume: bool,
    format_message: MessageFormatter | None,
) -> None:
    for source in plugin_sources:
        load_plugin(source)
    sys.exit(run_command(lambda: _run_in_process_group(local_rank, cfg, options, eval_only, resume), format_message))


def _run_in_process_group(local_rank: int, cfg: CfgNode, options: LaunchOptions, eval_only: bool, resume: bool) -> None:
    rank = options.machine_rank * options.num_gpus + local_rank
    if rank > 0:
        logging.getLogger("v2e").setLevel(logging.ERROR)
    if cfg.MODEL.DEVICE == "cpu":
        cores_per_process = (os.cpu_count() or 1) // options.num_gpus
        torch.set_num_threads(max(1, min(torch.get_num_threads(), cores_per_process)))
    else:
        cfg = apply_overrides(cfg, ["MODEL.DEVICE", f"cuda:{_get_first_gpu_index(cfg) + local_rank}"])
        validate_device(cfg.MODEL.DEVICE)
    # Windows has no NCCL.
    backend = "nccl" if cfg.MODEL.DEVICE != "cpu" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, options.dist_url, PROCESS_GROUP_TIMEOUT, options.world_size, rank)
    try:
        run(cfg, eval_only, resume)
    finally:
        dist.destroy_process_group()
