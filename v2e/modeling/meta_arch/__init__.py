"""The built-in meta-architectures. Importing this package registers them."""

from v2e.modeling.meta_arch.attribute_baseline import AttributeBaseline
from v2e.modeling.meta_arch.baselines import MGN, Baseline
from v2e.modeling.meta_arch.dare import DaRe
from v2e.modeling.meta_arch.distiller import Distiller
from v2e.modeling.meta_arch.three_stream import V2E

__all__ = ["MGN", "V2E", "AttributeBaseline", "Baseline", "DaRe", "Distiller"]
