"""A single-stream model that is trained on attributes, with or without identities."""

from typing import Any

from fastreid.config import CfgNode, configurable
from fastreid.modeling import META_ARCH_REGISTRY
from torch import Tensor

from v2e.errors import ConfigError
from v2e.modeling.camera_input import run_backbone
from v2e.modeling.heads.attribute import AttributeHead
from v2e.modeling.heads.embedding import run_head
from v2e.modeling.interface import ModelLoader
from v2e.modeling.meta_arch.baselines import Baseline, extract_labels
from v2e.utils.amp import disable_autocast, upcast_tensor


@META_ARCH_REGISTRY.register()
class AttributeBaseline(Baseline):
    """`Baseline` with an attribute head on its embedding, so that MODEL.LOSSES.NAME may include AttributeLoss.

    Args:
        attribute_head: predicts the attributes from the embedding.
        classifies_identities: whether the identity classifier is trained.
        **baseline_options: the arguments of `Baseline`.
    """

    optional_parts = ("attribute_head",)
    attribute_parts = ("attribute_head",)

    @configurable
    def __init__(self, *, attribute_head: AttributeHead, classifies_identities: bool, **baseline_options: Any) -> None:
        super().__init__(**baseline_options)
        self.attribute_head = attribute_head
        self.classifies_identities = classifies_identities
        self.heads.weight.requires_grad_(classifies_identities)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        loss_names = cfg.MODEL.LOSSES.NAME
        if "AttributeLoss" not in loss_names:
            raise ConfigError(f"AttributeBaseline requires AttributeLoss in MODEL.LOSSES.NAME, got {list(loss_names)}.")
        arguments = super().from_config(cfg)
        embedding_dim = arguments["heads"].weight.shape[1]
        return {
            **arguments,
            "attribute_head": AttributeHead(embedding_dim, cfg.MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES),
            "classifies_identities": "CrossEntropyLoss" in loss_names,
        }

    def rate_factor(self, name: str, solver: CfgNode) -> float:
        return solver.HEADS_LR_FACTOR if name.startswith("attribute_head.") else 1.0

    def prepare_training(self, attribute_rates: Tensor | None, open_model: ModelLoader) -> None:
        if attribute_rates is not None:
            self.attribute_head.initialize_bias(attribute_rates)

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        images = self.preprocess_image(batched_inputs)
        feature_maps = upcast_tensor(run_backbone(self.backbone, images, batched_inputs))
        if not self.training:
            return self.heads(feature_maps)
        labels = extract_labels(batched_inputs)
        embeddings, outputs = run_head(self.heads, feature_maps, labels["targets"])
        with disable_autocast(feature_maps.device):
            outputs |= {
                "attribute_logits": self.attribute_head(embeddings),
                "attributes": labels["attributes"].to(feature_maps.dtype),
            }
        if not self.classifies_identities:
            del outputs["pred_class_logits"]  # so that the accuracy of the untrained classifier is not logged
        return self.losses(labels | outputs, labels["targets"])
