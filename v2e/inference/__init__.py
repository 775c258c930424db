"""Using a model: load, embed, compare, calibrate and export."""

from typing import TYPE_CHECKING

from v2e.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from v2e.inference.comparison import Comparison
    from v2e.inference.factory import load
    from v2e.inference.model import Model

__all__ = ["Comparison", "Model", "load"]
__getattr__ = create_lazy_getattr(__name__, {"Comparison": "comparison", "Model": "model", "load": "factory"})
