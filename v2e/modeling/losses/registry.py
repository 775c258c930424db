"""The loss registry, which fast-reid lacks, and the module that applies its entries."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastreid.config import CfgNode
from fastreid.utils.registry import Registry
from torch import Tensor, nn

from v2e.compat.registry import get_registered
from v2e.errors import ConfigError
from v2e.modeling.distributed import create_global_batch

# An entry takes the config and returns a Loss: a function or module that maps outputs and labels by name to scalars by
# metric name. docs/plugins.md lists the input names.
LOSS_REGISTRY = Registry("LOSS")
Loss = Callable[[Mapping[str, Any]], dict[str, Tensor]]


class LossSet(nn.Module):
    """Several registered losses. As a child module, their weights are trained, saved and resumed with the model.

    Args:
        cfg: the config, which is passed to each entry.
        names: the names of the entries in `LOSS_REGISTRY`.

    Raises:
        ConfigError: if `names` is empty or has an unregistered name.

    Example:
        self.criterion = LossSet(cfg, cfg.MODEL.LOSSES.NAME)
        losses = self.criterion({**batch, **self.heads(maps, batch["targets"])})
    """

    def __init__(self, cfg: CfgNode, names: Iterable[str]) -> None:
        super().__init__()
        self.losses: dict[str, Loss] = {name: get_registered(LOSS_REGISTRY, name, "loss")(cfg) for name in names}
        if not self.losses:
            raise ConfigError("MODEL.LOSSES.NAME and MODEL.V2E.EXPLAIN.LOSSES must each name at least one loss.")
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        self.stateful_loss_names = set()
        for name, loss in self.losses.items():
            if isinstance(loss, nn.Module):
                self.add_module(name, loss)
                if loss.state_dict():
                    self.stateful_loss_names.add(name)

    def forward(
        self, outputs: Mapping[str, Any], scale: float = 1.0, suffix: str = "", is_main: bool = True
    ) -> dict[str, Tensor]:
        """Compute the losses on the global batch of all processes.

        Args:
            outputs: this process's per-image outputs and labels, by name.
            scale: a factor for every loss.
            suffix: appended to every metric name.
            is_main: whether `outputs` come from the model's main embedding. If not, losses with weights are skipped,
                because those weights fit one embedding.

        Returns:
            The scalar losses by metric name.

        Raises:
            ConfigError: if a loss reads a name that `outputs` lacks.
        """
        global_outputs = create_global_batch(outputs, self.batch_size)
        return {name + suffix: value * scale for name, value in self.compute_losses(global_outputs, is_main).items()}

    def compute_losses(self, global_outputs: Mapping[str, Any], is_main: bool = True) -> dict[str, Tensor]:
        """Compute the losses on values that already cover all processes.

        Args:
            global_outputs: the outputs and labels of the global batch, by name.
            is_main: as in `forward`.

        Returns:
            The scalar losses by metric name.

        Raises:
            ConfigError: if a loss reads a name that `global_outputs` lacks.
        """
        values = {}
        for name, loss in self.losses.items():
            try:
                if is_main or name not in self.stateful_loss_names:
                    values.update(loss(global_outputs))
            except KeyError as error:
                raise ConfigError(
                    f"{name} reads {error}, which this head does not output. List identity losses in "
                    "MODEL.LOSSES.NAME, and attribute losses in MODEL.V2E.EXPLAIN.LOSSES."
                ) from None
        return values
