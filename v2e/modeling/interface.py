"""The interface between a model and the engine, so that the engine names no architecture or layer."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from fastreid.config import CfgNode
from torch import Tensor, nn

ModelLoader = Callable[[str, str], Any]  # (config file, weights file) -> trained model


class Declarations:
    """A mixin through which a meta-architecture customizes training, checkpoint loading and evaluation.

    The defaults suit a single-stream model. The losses of a subclass must be computed on the global batch of all
    processes, as those of a `LossSet` are.

    Attributes:
        optional_parts: child modules that a checkpoint may have or lack, whatever the config enables. Training
            initializes those that its initial weights lack.
        attribute_parts: child modules whose shapes depend on the dataset's attributes. They are reinitialized if the
            initial weights have other shapes.
        clipped_apart: name prefixes of the parameters whose gradient is clipped separately from the rest.
        defining_keys: config keys that change the model's output without changing the shape of any weight.

    Example:
        @META_ARCH_REGISTRY.register()
        class WithParts(v2e.modeling.Baseline):
            optional_parts = ("part_head",)
    """

    optional_parts: ClassVar[Sequence[str]] = ()
    attribute_parts: ClassVar[Sequence[str]] = ()
    clipped_apart: ClassVar[Sequence[str]] = ()
    defining_keys: ClassVar[Sequence[str]] = (
        "MODEL.BACKBONE.LAST_STRIDE",
        "MODEL.BACKBONE.STRIDE_SIZE",
        "MODEL.BACKBONE.TIMM.ARGS",
        "MODEL.HEADS.POOL_LAYER",
    )

    @classmethod
    def check_training_settings(cls, cfg: CfgNode) -> None:
        """Validate a training config, before any data is read.

        Args:
            cfg: the config of the run.

        Raises:
            ConfigError: if this model cannot be trained with `cfg`.
        """

    @classmethod
    def learns_attributes(cls, cfg: CfgNode) -> bool:
        """Report whether the model is trained on attribute labels.

        Args:
            cfg: the config of the run.

        Returns:
            True if training batches must have the key `attributes`.
        """
        return cfg.MODEL.V2E.EXPLAIN.ENABLED or "AttributeLoss" in cfg.MODEL.LOSSES.NAME

    @property
    def extra_scorers(self) -> Sequence[str]:
        """The names of the SCORER_REGISTRY entries that evaluation runs after the retrieval metrics."""
        return ()

    @property
    def fixed_parts(self) -> Sequence[str]:
        """The child modules that this run does not train, so that its initial weights must contain them."""
        return ()

    def rate_factor(self, name: str, solver: CfgNode) -> float:
        """Compute a parameter's learning rate multiplier.

        Args:
            name: the parameter's name in `named_parameters()`.
            solver: the SOLVER section of the config.

        Returns:
            The multiplier, which applies in addition to fast-reid's.
        """
        return 1.0

    def blocks_above(self, name: str) -> int:
        """Compute the exponent of SOLVER.LAYER_DECAY for a parameter outside `backbone`.

        Args:
            name: the parameter's name in `named_parameters()`.

        Returns:
            For a parameter in a copy of the backbone's blocks, the number of blocks from its block to the output,
            inclusive. Otherwise 0.
        """
        return 0

    def prepare_training(self, attribute_rates: Tensor | None, open_model: ModelLoader) -> None:
        """Initialize training-only state. The trainer calls this once, before it loads any weights.

        Args:
            attribute_rates: the positive rate [M] of each binary attribute, or None without attribute labels.
            open_model: loads a trained model, such as a teacher, given its config file and its weights file.
        """

    def group_attributes(self, groups: Sequence[str]) -> None:
        """Receive the attribute groups. The trainer calls this before the first step.

        Args:
            groups: the group name of each binary attribute.
        """

    def restart_parts(self, missing: Sequence[str]) -> None:
        """Initialize child modules after the initial weights were loaded.

        Args:
            missing: the names in `optional_parts` that the model has and the initial weights lack.
        """


def get_model_interface(model: nn.Module) -> Declarations:
    """Return `model` if it implements `Declarations`, else the defaults, as for an upstream fast-reid model."""
    return model if isinstance(model, Declarations) else Declarations()


def get_class_interface(architecture: object) -> type[Declarations]:
    """Return `architecture` if it is a subclass of `Declarations`, else `Declarations`."""
    return architecture if isinstance(architecture, type) and issubclass(architecture, Declarations) else Declarations


def count_blocks_above(model: Any, parameter_name: str) -> int:
    """Return the exponent of SOLVER.LAYER_DECAY for a parameter of `model`. It is 0 outside a ViT's stem and blocks."""
    backbone = getattr(model, "backbone", None)
    if not hasattr(backbone, "blocks_above"):
        return 0
    if parameter_name.startswith("backbone."):
        return model.backbone.blocks_above(parameter_name.removeprefix("backbone."))
    return get_model_interface(model).blocks_above(parameter_name)
