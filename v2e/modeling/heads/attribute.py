"""A linear head that predicts binary attributes from an embedding."""

import torch
from torch import Tensor, nn

from v2e.modeling.heads.pooling import normalize_rms


class AttributeHead(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @torch.no_grad()
    def initialize_bias(self, attribute_rates: Tensor) -> None:
        """Set the bias so that the head predicts the positive rate [M] of each attribute.

        Embeddings have zero mean, so only the bias can express a low rate, and learning it would take most of a run.
        """
        self.bias.copy_(attribute_rates.logit(1e-3))

    def forward(self, embeddings: Tensor) -> Tensor:  # type: ignore[override]
        """Return the logits [B, M] for `embeddings` [B, C] of any norm."""
        return super().forward(normalize_rms(embeddings))
