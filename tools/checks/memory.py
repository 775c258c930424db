"""Estimates the GPU memory of a training step: weights, gradients, optimizer state and saved activations.

It measures two small batches on the CPU, and extrapolates linearly to the config's batch size.
"""

import argparse

import torch
from fastreid.config import CfgNode
from timm.layers import Attention

from v2e.config import load_config
from v2e.modeling import build_model

ATTRIBUTE_COUNT = 88
OVERRIDES = [
    *("MODEL.DEVICE", "cpu", "MODEL.BACKBONE.PRETRAIN", False),
    *("MODEL.HEADS.NUM_CLASSES", 807, "MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", ATTRIBUTE_COUNT),
]


def measure_activation_bytes(model: torch.nn.Module, cfg: CfgNode, batch_size: int) -> int:
    """Return the size of the tensors that autograd saves in one forward pass, excluding parameters."""
    parameter_addresses = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    size_by_address = {}

    def record_tensor(tensor: torch.Tensor) -> torch.Tensor:
        size_by_address[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    batch = {
        "images": torch.rand(batch_size, 3, *cfg.INPUT.SIZE_TRAIN),
        "targets": torch.arange(batch_size) // 2,
        "camids": torch.arange(batch_size),
        "attributes": torch.rand(batch_size, ATTRIBUTE_COUNT) < 0.2,
    }
    with (
        torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16),
    ):
        model(batch)
    return sum(size for address, size in size_by_address.items() if address not in parameter_addresses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    for config_file in parser.parse_args().configs:
        cfg = load_config(config_file, OVERRIDES)
        model = build_model(cfg).train()
        batch_size = cfg.SOLVER.IMS_PER_BATCH
        for module in model.modules():
            if isinstance(module, Attention):
                module.fused_attn = True  # type: ignore[misc]  # as on a GPU
        bytes_at_4 = measure_activation_bytes(model, cfg, 4)
        bytes_at_8 = measure_activation_bytes(model, cfg, 8)
        activation_bytes = bytes_at_4 + (bytes_at_8 - bytes_at_4) * (batch_size - 4) / 4
        # The weights, their gradients, and one optimizer buffer for SGD or two for Adam.
        copy_count = 3 if cfg.SOLVER.OPT == "SGD" else 4
        total_bytes = copy_count * sum(parameter.nbytes for parameter in model.parameters()) + activation_bytes
        print(f"{config_file}: {total_bytes / 2**30:.1f} GiB at a batch of {batch_size}")


if __name__ == "__main__":
    main()
