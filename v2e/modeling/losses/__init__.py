"""Identity and attribute losses. Importing this package registers them in `LOSS_REGISTRY`."""

from v2e.modeling.losses import attribute, identity, prototypes  # noqa: F401
from v2e.modeling.losses.registry import LOSS_REGISTRY, LossSet

__all__ = ["LOSS_REGISTRY", "LossSet"]
