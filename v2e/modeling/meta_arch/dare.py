"""DaRe, deep anytime re-ID (Wang et al., CVPR 2018): every ResNet stage is an early exit with an embedding."""

from collections.abc import Iterator, Sequence
from typing import Any

from fastreid.config import CfgNode, configurable
from fastreid.modeling import META_ARCH_REGISTRY
from torch import Tensor

from v2e.errors import ConfigError
from v2e.modeling.backbones.split import split_resnet_stages
from v2e.modeling.meta_arch.baselines import Baseline, Batch, extract_labels
from v2e.utils.amp import disable_autocast


@META_ARCH_REGISTRY.register()
class DaRe(Baseline):
    """A ResNet with a `StageFusionHead`.

    Args:
        **baseline_options: the arguments of `Baseline`.
    """

    @configurable
    def __init__(self, **baseline_options: Any) -> None:
        super().__init__(**baseline_options)
        # A tuple is not registered as a child module, so the weights keep only the backbone's state-dict keys.
        self.stages = split_resnet_stages(self.backbone)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if (cfg.MODEL.BACKBONE.NAME, cfg.MODEL.HEADS.NAME) != ("build_resnet_backbone", "StageFusionHead"):
            raise ConfigError(
                "DaRe requires MODEL.BACKBONE.NAME build_resnet_backbone and MODEL.HEADS.NAME StageFusionHead, "
                f"got {cfg.MODEL.BACKBONE.NAME} and {cfg.MODEL.HEADS.NAME}."
            )
        return super().from_config(cfg)

    @property
    def extra_scorers(self) -> Sequence[str]:
        return ("ExitScorer",)

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        """Return the metric losses of each stage and of the fusion in training mode, else the fusion [B, D]."""
        embeddings = list(self._iterate_stage_embeddings(batched_inputs))
        fused_embedding = self.heads.fuse_embeddings(embeddings)
        if not self.training:
            return fused_embedding
        labels = extract_labels(batched_inputs)
        losses: dict[str, Tensor] = {}
        with disable_autocast(fused_embedding.device):
            for stage_number, embedding in enumerate(embeddings, 1):
                outputs = {**labels, "features": embedding}
                losses |= self.criterion(outputs, suffix=f"_stage{stage_number}", is_main=False)
            return losses | self.criterion({**labels, "features": fused_embedding}, suffix="_fusion")

    def exits(self, images: Tensor | Batch) -> Iterator[Tensor]:
        """Compute the embedding of each exit lazily, for anytime inference.

        Args:
            images: images [B, 3, H, W] from 0 to 255, or a batch.

        Yields:
            The embeddings [B, D] of stages 1 to 3, and then the fusion of all four stages.
        """
        embeddings = []
        for embedding in self._iterate_stage_embeddings(images):
            embeddings.append(embedding)
            yield embedding if len(embeddings) < len(self.stages) else self.heads.fuse_embeddings(embeddings)

    def _iterate_stage_embeddings(self, images: Tensor | Batch) -> Iterator[Tensor]:
        feature_maps = self.preprocess_image(images)
        for stage_index, stage in enumerate(self.stages):
            feature_maps = stage(feature_maps)
            yield self.heads.embed_stage(stage_index, feature_maps)
