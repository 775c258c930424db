"""The embedding head, and the heads of V2E's streams and of DaRe. Importing this package registers them."""

from v2e.modeling.heads.decomposition import AttributeDecompositionHead
from v2e.modeling.heads.elevated_view import ElevatedViewHead
from v2e.modeling.heads.embedding import EmbeddingHead
from v2e.modeling.heads.regions import AttributeRegionHead
from v2e.modeling.heads.stage_fusion import StageFusionHead

__all__ = ["AttributeDecompositionHead", "AttributeRegionHead", "ElevatedViewHead", "EmbeddingHead", "StageFusionHead"]
