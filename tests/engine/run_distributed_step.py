"""Runs one training step for each of several gloo world sizes, and saves the metrics, gradients and statistics.

Usage: run_distributed_step.py OUTPUT_DIRECTORY '[world_sizes, config_file, overrides]'

It forks after its imports, so that eight processes start as fast as one.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import torch

from v2e.config import load_config
from v2e.engine.trainer import Trainer


def run_worker(rank, world_size, output_directory, config_file, overrides):
    rendezvous_url = (output_directory / f"rendezvous{world_size}").as_uri()
    torch.distributed.init_process_group("gloo", rendezvous_url, rank=rank, world_size=world_size)
    trainer = Trainer(load_config(config_file, overrides))
    trainer.iter = 0
    trainer.run_step()
    metrics = trainer.read_metrics()
    if rank == 0:
        model = trainer.model
        gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        statistics = torch.cat([value for name, value in model.named_buffers() if "running" in name])
        torch.save((metrics, gradients, statistics), output_directory / f"{world_size}.pt")
    torch.distributed.barrier()


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    world_sizes, config_file, overrides = json.loads(sys.argv[2])
    torch.set_num_threads(1)
    context = multiprocessing.get_context("fork")
    for world_size in world_sizes:
        workers = [
            context.Process(target=run_worker, args=(rank, world_size, output_directory, config_file, overrides))
            for rank in range(world_size)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
            assert worker.exitcode == 0
