"""V2E (Nguyen et al., IEEE TIFS 2024): a re-ID stream, an elevated-view stream and an explanation stream."""

import copy
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from fastreid.config import CfgNode, configurable
from fastreid.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from v2e.errors import ConfigError, DatasetError, ModelError
from v2e.modeling.backbones import split_backbone
from v2e.modeling.camera_input import takes_camera_ids
from v2e.modeling.distributed import create_global_batch, extend_global_batch
from v2e.modeling.feature_shapes import compute_sample_output, use_eval_mode
from v2e.modeling.heads import AttributeDecompositionHead, AttributeRegionHead, ElevatedViewHead
from v2e.modeling.heads.attribute import AttributeHead
from v2e.modeling.heads.decomposition import Decomposition, validate_decomposable
from v2e.modeling.heads.embedding import Embedding, EmbeddingHead, run_head
from v2e.modeling.interface import ModelLoader
from v2e.modeling.losses import LossSet
from v2e.modeling.meta_arch.baselines import Baseline, Batch, extract_labels
from v2e.modeling.weights.layer_settings import copy_module_state
from v2e.utils.amp import disable_autocast, upcast_tensor

EXTRA_HEAD_PREFIXES = ("elevated_head.", "explain_head.", "region_head.", "attribute_head.")
TAIL_BLOCK_PATTERN = re.compile(r"(?:elevated|explain)_tail\.0\.(\d+)\.")
STREAM_2_MODULES = ("elevated_head", "elevated_tail", "elevated_trunk")
STREAM_3_MODULES = ("explain_tail", "explain_head", "region_head", "attribute_head")


class Explanation(NamedTuple):
    """The result of `V2E.explain`.

    Attributes:
        decomposition: the per-attribute parts of each embedding. None without stream 3.
        head_boxes: stream 2's crops [B, 4] as (left, top, right, bottom) fractions of the image. None without stream 2.
    """

    decomposition: Decomposition | None
    head_boxes: Tensor | None


@META_ARCH_REGISTRY.register()
class V2E(Baseline):
    """The three-stream model. Stream 1 is `Baseline`, with the same state-dict keys. Streams 2 and 3 are optional.

    Stream 3 is either `region_head`, or the paper's `explain_head` on a separate copy of the backbone's tail.
    `V2E(cfg)` builds the arguments with `from_config`.

    Args:
        shared_blocks: the number of ViT blocks that the streams share.
        elevated_head: the head of stream 2. None disables the stream.
        elevated_loss_scales: the factors of the identity losses on stream 2's embedding and on the fused embedding.
        explain_head: the head of the paper's stream 3.
        region_head: the head of the region-based stream 3.
        attribute_head: predicts stream 3's attribute probabilities from stream 1's embedding.
        explain_losses: the losses of stream 3.
        frozen_target: whether to train only stream 3.
        **baseline_options: the arguments of `Baseline`.

    Raises:
        ConfigError: if `shared_blocks` is out of range, or if stream 3 cannot decompose the output of stream 1's head.
    """

    optional_parts = (*STREAM_2_MODULES, *STREAM_3_MODULES)
    attribute_parts = ("explain_head", "region_head", "attribute_head")
    clipped_apart = ("elevated_head.localiser.",)  # its gradient norm can far exceed that of all other parameters
    defining_keys = (
        *Baseline.defining_keys,
        "MODEL.V2E.ELEVATED.SIZE",
        "MODEL.V2E.ELEVATED.BOX_HEIGHT",
        "MODEL.V2E.ELEVATED.WEIGHT_RATIO",
        "MODEL.V2E.EXPLAIN.EXPONENT",
    )

    @configurable
    def __init__(
        self,
        *,
        shared_blocks: int = 8,
        elevated_head: ElevatedViewHead | None = None,
        elevated_loss_scales: Sequence[float] = (0.25, 0.25),
        explain_head: AttributeDecompositionHead | None = None,
        region_head: AttributeRegionHead | None = None,
        attribute_head: AttributeHead | None = None,
        explain_losses: LossSet | None = None,
        frozen_target: bool = False,
        **baseline_options: Any,
    ) -> None:
        super().__init__(**baseline_options)
        self.split = split_backbone(self.backbone, shared_blocks)
        # The order of the child modules is the order of the optimizer's parameters, which resume.pth depends on.
        self.elevated_head = elevated_head
        self.explain_head = explain_head
        self.attribute_head = attribute_head
        self.explain_losses = explain_losses
        self.region_head = region_head
        self.elevated_loss_scales = elevated_loss_scales
        self.frozen_target = frozen_target
        if elevated_head is not None:
            self.elevated_tail = copy.deepcopy(self.split.tail)
            # Crops and whole images have different statistics, so they cannot share batch normalization.
            has_batch_norm = any(hasattr(layer, "running_mean") for layer in self.split.trunk.modules())
            self.elevated_trunk = copy.deepcopy(self.split.trunk) if has_batch_norm else None
        if self.has_explanation_stream:
            validate_decomposable(self.heads)
        if explain_head is not None:
            self.explain_tail = copy.deepcopy(self.split.tail)
        if frozen_target:
            for name in self.fixed_parts:
                self.get_submodule(name).requires_grad_(False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Build the modules of the enabled streams.

        Args:
            cfg: the config. MODEL.V2E configures streams 2 and 3.

        Returns:
            The keyword arguments of the constructor.

        Raises:
            ConfigError: if stream 2 or 3 is combined with camera embeddings, or LocationLoss lacks AttributeLoss.
            ModelError: if stream 2 or 3 is enabled, and stream 1's head does not return embeddings in eval mode.
        """
        elevated_cfg = cfg.MODEL.V2E.ELEVATED
        explain_cfg = cfg.MODEL.V2E.EXPLAIN
        arguments = {**super().from_config(cfg), "shared_blocks": cfg.MODEL.V2E.SHARED_BLOCKS}
        if not (elevated_cfg.ENABLED or explain_cfg.ENABLED):
            return arguments
        if takes_camera_ids(arguments["backbone"]):
            raise ConfigError(
                "Streams 2 and 3 do not pass camera ids to the backbone. Set MODEL.V2E.ELEVATED.ENABLED and "
                "MODEL.V2E.EXPLAIN.ENABLED to False."
            )
        channels, embedding_dim = _infer_dimensions(cfg, arguments["backbone"], arguments["heads"])
        if elevated_cfg.ENABLED:
            arguments["elevated_head"] = ElevatedViewHead(cfg, channels, embedding_dim)
            arguments["elevated_loss_scales"] = (elevated_cfg.HEAD_LOSS_SCALE, elevated_cfg.FUSED_LOSS_SCALE)
        if explain_cfg.ENABLED:
            has_attribute_loss = "AttributeLoss" in explain_cfg.LOSSES
            if "LocationLoss" not in explain_cfg.LOSSES:
                arguments["explain_head"] = AttributeDecompositionHead(cfg, channels, has_attribute_loss)
            elif has_attribute_loss:
                arguments["region_head"] = AttributeRegionHead(cfg, channels)
            else:
                raise ConfigError("LocationLoss requires AttributeLoss. Add it to MODEL.V2E.EXPLAIN.LOSSES.")
            arguments["explain_losses"] = LossSet(cfg, explain_cfg.LOSSES)
            arguments["frozen_target"] = explain_cfg.FROZEN_TARGET
            if has_attribute_loss:
                arguments["attribute_head"] = AttributeHead(embedding_dim, explain_cfg.NUM_ATTRIBUTES)
        return arguments

    @classmethod
    def check_training_settings(cls, cfg: CfgNode) -> None:
        """Raise ConfigError if `cfg` sets MODEL.V2E.EXPLAIN.FROZEN_TARGET without MODEL.WEIGHTS."""
        if cfg.MODEL.V2E.EXPLAIN.ENABLED and cfg.MODEL.V2E.EXPLAIN.FROZEN_TARGET and not cfg.MODEL.WEIGHTS:
            raise ConfigError(
                "MODEL.V2E.EXPLAIN.FROZEN_TARGET requires a trained model. Set MODEL.WEIGHTS to its checkpoint."
            )

    @property
    def has_explanation_stream(self) -> bool:
        """Whether the model has stream 3."""
        return self.explain_head is not None or self.region_head is not None

    @property
    def extra_scorers(self) -> Sequence[str]:
        """The scorers of stream 3, if the model has it."""
        return ("ExplanationScorer", "AttentionScorer") if self.has_explanation_stream else ()

    @property
    def fixed_parts(self) -> Sequence[str]:
        """All child modules outside stream 3 if `frozen_target` is set, else none."""
        trained_names = (*STREAM_3_MODULES, "explain_losses")
        return [name for name, _ in self.named_children() if self.frozen_target and name not in trained_names]

    def rate_factor(self, name: str, solver: CfgNode) -> float:
        """Apply HEADS_LR_FACTOR to the heads of streams 2 and 3, and EXPLAIN_LR_FACTOR to stream 3's attention."""
        factor = solver.HEADS_LR_FACTOR if name.startswith(EXTRA_HEAD_PREFIXES) else 1.0
        return factor * solver.EXPLAIN_LR_FACTOR if name.startswith(("explain_", "region_head.")) else factor

    def blocks_above(self, name: str) -> int:
        """Give each block in a copy of the tail the layer decay exponent of its original."""
        block_match = TAIL_BLOCK_PATTERN.match(name)
        return len(self.split.tail[0]) - int(block_match[1]) if block_match else 0  # type: ignore[index]

    def prepare_training(self, attribute_rates: Tensor | None, open_model: ModelLoader) -> None:
        """Initialize the heads of stream 3 with `attribute_rates`."""
        if self.attribute_head is not None and attribute_rates is not None:
            self.attribute_head.initialize_bias(attribute_rates)
            if self.region_head is not None:
                self.region_head.set_attribute_rates(attribute_rates)

    def group_attributes(self, groups: Sequence[str]) -> None:
        """Make the attributes of each group share one attention map of `region_head`."""
        if self.region_head is not None:
            self.region_head.set_groups(groups)

    def restart_parts(self, missing: Sequence[str]) -> None:
        """Initialize each tail or trunk in `missing` as a copy of stream 1's."""
        for name in missing:
            if name.endswith(("_tail", "_trunk")):
                copy_module_state(getattr(self.split, name.rpartition("_")[2]), getattr(self, name))

    def train(self, mode: bool = True) -> "V2E":
        """Set the training mode, but keep `fixed_parts` in eval mode."""
        super().train(mode)
        for name in self.fixed_parts:
            self.get_submodule(name).eval()
        return self

    def forward(self, batched_inputs: Any) -> Tensor | dict[str, Tensor]:
        """Run the model. Stream 3 runs only in training mode.

        Args:
            batched_inputs: a batch whose `images` [B, 3, H, W] range from 0 to 255. In eval mode, that tensor suffices.

        Returns:
            The losses by metric name in training mode, and the embeddings [B, D] in eval mode.

        Raises:
            DatasetError: if stream 3 is trained on a batch without `attributes`.
        """
        # Other heads need not return an embedding, and only Baseline passes camera ids to the backbone.
        requires_baseline = type(self.heads) is not EmbeddingHead or takes_camera_ids(self.backbone)
        if self.elevated_head is None and not self.has_explanation_stream and requires_baseline:
            return super().forward(batched_inputs)
        images = self.preprocess_image(batched_inputs)
        trunk_output, body_maps = self._compute_feature_maps(images)
        if not self.training:
            body_embedding, _ = run_head(self.heads, body_maps, None)
            if self.elevated_head is None:
                return body_embedding
            _, fused_embedding = self._run_elevated_stream(images, body_maps, body_embedding)
            return fused_embedding.neck

        labels = extract_labels(batched_inputs)
        losses: dict[str, Tensor] = {}
        body_embedding, outputs = run_head(self.heads, body_maps, None if self.frozen_target else labels["targets"])
        if not self.frozen_target:
            losses |= self.losses(labels | outputs, labels["targets"])
            if self.elevated_head is not None:
                elevated_embeddings = self._run_elevated_stream(images, body_maps, body_embedding)
                losses |= self._compute_elevated_losses(elevated_embeddings, labels | outputs)
        if self.has_explanation_stream:
            decomposition, predictions = self._run_explanation_stream(trunk_output, body_maps, body_embedding)
            losses |= self._compute_explanation_losses(decomposition, predictions, images, labels)
        return losses

    def explain(self, images: Tensor | Batch) -> Explanation:
        """Compute stream 2's crop boxes and stream 3's decomposition.

        Args:
            images: images [B, 3, H, W] from 0 to 255, or a batch, for a subclass whose `forward` reads its labels.

        Returns:
            The outputs of the streams that the model has.

        Raises:
            ModelError: if `images` is a batch, and a subclass's `forward` does not call `V2E.forward`.
        """
        if self.elevated_head is None and not self.has_explanation_stream:
            return Explanation(None, None)
        if isinstance(images, dict):
            trunk_output, body_maps = self._capture_feature_maps(images)
        else:
            trunk_output, body_maps = self._compute_feature_maps(self.preprocess_image(images))
        head_boxes = None
        if self.elevated_head is not None:
            with disable_autocast(body_maps.device):
                scale, center = self.elevated_head.localiser(body_maps).chunk(2, dim=1)
            head_boxes = (torch.cat([center - scale, center + scale], dim=1) + 1) / 2
        decomposition = None
        if self.has_explanation_stream:
            body_embedding, _ = run_head(self.heads, body_maps, None)
            decomposition, _ = self._run_explanation_stream(trunk_output, body_maps, body_embedding)
        return Explanation(decomposition, head_boxes)

    def _compute_feature_maps(self, images: Tensor) -> tuple[Any, Tensor]:
        """Return the output of the shared trunk, and stream 1's feature maps [B, C, h, w]."""
        trunk_output = self.split.trunk(images)
        return trunk_output, upcast_tensor(self.split.tail(trunk_output))

    def _capture_feature_maps(self, batch: Batch) -> tuple[Any, Tensor]:
        """Return the result of `_compute_feature_maps` inside `forward`, after a subclass has applied the labels."""
        tail_calls = []

        def record_call(_module: nn.Module, inputs: tuple[Any, ...], feature_maps: Tensor) -> None:
            tail_calls.append((inputs[0], upcast_tensor(feature_maps)))

        with self.split.tail.register_forward_hook(record_call):
            self(batch)
        if not tail_calls:
            raise ModelError(f"{type(self).__name__}.forward does not call V2E.forward, so it must override `explain`.")
        return tail_calls[0]

    def _run_elevated_stream(
        self, images: Tensor, body_maps: Tensor, body_embedding: Tensor
    ) -> tuple[Embedding, Embedding]:
        """Return the embedding of the head-and-shoulders crop, and its fusion with `body_embedding`."""
        assert self.elevated_head is not None
        with disable_autocast(images.device):
            crops = self.elevated_head.crop_images(images, body_maps)
        trunk = self.split.trunk if self.elevated_trunk is None else self.elevated_trunk
        crop_maps = upcast_tensor(self.elevated_tail(trunk(crops)))
        with disable_autocast(images.device):
            return self.elevated_head(crop_maps, body_embedding)

    def _run_explanation_stream(
        self, trunk_output: Any, body_maps: Tensor, body_embedding: Tensor
    ) -> tuple[Decomposition, Batch]:
        """Return the decomposition, and the attribute head's predictions by name."""
        predictions = {}
        presence = None
        if self.attribute_head is not None:
            with disable_autocast(body_maps.device):
                predictions["attribute_logits"] = self.attribute_head(body_embedding)
            presence = predictions["attribute_logits"].detach().sigmoid()
        if self.region_head is not None:
            with disable_autocast(body_maps.device):
                return self.region_head(body_maps, self.heads, presence), predictions
        assert self.explain_head is not None
        attention_logits = self.explain_head(self.explain_tail(trunk_output), presence)
        with disable_autocast(body_maps.device):
            decomposition = self.explain_head.decompose_embedding(attention_logits, body_maps, self.heads)
        return decomposition._replace(presence=presence), predictions

    def _compute_elevated_losses(self, embeddings: Sequence[Embedding], inputs: Batch) -> dict[str, Tensor]:
        assert self.elevated_head is not None
        head_by_suffix = {"_head": self.elevated_head.identity, "_fused": self.elevated_head.fused_identity}
        losses: dict[str, Tensor] = {}
        with disable_autocast(inputs["targets"].device):
            for (suffix, head), embedding, scale in zip(head_by_suffix.items(), embeddings, self.elevated_loss_scales):
                outputs = inputs | head.classify(embedding, inputs["targets"])
                losses |= self.criterion(outputs, scale, suffix, is_main=False)
        return losses

    def _compute_explanation_losses(
        self, decomposition: Decomposition, predictions: Batch, images: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        """Return stream 3's losses over all image pairs of the global batch."""
        assert self.explain_losses is not None
        if "attributes" not in batch:
            raise DatasetError("Stream 3 requires the key 'attributes' in each batch. Train with v2e.Trainer.")
        gathered_fields = {name: value for name, value in decomposition._asdict().items() if value is not None}
        del gathered_fields["attention"]  # no pair loss reads it
        local_batch = {**batch, **predictions, **gathered_fields}
        if self.region_head is not None:
            local_batch |= self.region_head.classify_regions(images, decomposition.attention, batch)
        global_batch = create_global_batch(local_batch, self.explain_losses.batch_size)
        attributes = global_batch["attributes"] > 0.5
        decomposition = decomposition._replace(**{name: global_batch[name] for name in gathered_fields})
        first, second = torch.triu_indices(len(attributes), len(attributes), 1, device=attributes.device)
        with disable_autocast(attributes.device):
            distances, parts = decomposition.compute_distances(decomposition)
            outputs = {
                "distances": distances[first, second],
                "parts": parts[first, second],
                "exclusive": attributes[first] ^ attributes[second],
                "attributes": global_batch["attributes"].to(parts.dtype),
            }
            if "attributes_known" in batch:
                is_labeled = global_batch["attributes_known"]
                outputs["both_known"] = is_labeled[first] & is_labeled[second]
                outputs["exclusive"] &= outputs["both_known"]
            return self.explain_losses.compute_losses(extend_global_batch(global_batch, outputs))


def _infer_dimensions(cfg: CfgNode, backbone: Any, head: Any) -> tuple[int, int]:
    """Return the channel count of the feature maps of `backbone`, and the embedding dimension of `head`."""
    if type(head) is EmbeddingHead and isinstance(getattr(backbone, "channels", None), int):
        return backbone.channels, head.weight.shape[1]
    feature_maps = compute_sample_output(cfg, backbone)
    with torch.no_grad(), use_eval_mode(head):
        embeddings, _ = run_head(head, feature_maps.contiguous(), None)
    if not isinstance(embeddings, Tensor):
        raise ModelError(f"Streams 2 and 3 require {type(head).__name__} to return an embedding tensor in eval mode.")
    return feature_maps.shape[1], embeddings.shape[1]
