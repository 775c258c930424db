"""The text encoder."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer

from v2e.inference.backends.siglip.transformer import TransformerEncoder, WeightLoader

BATCH_SIZE = 16
PAD_TOKEN_ID = 0


class SiglipTextEncoder:
    def __init__(self, loader: WeightLoader, tokenizer_path: Path) -> None:
        self.loader = loader
        self.tokenizer = Tokenizer.from_file(str(tokenizer_path))
        self.position_embeddings = loader.load_parameter("embeddings.position_embedding.weight")
        # SigLIP2 was trained on lowercase text that is padded to the context length, with no attention mask.
        context_length = len(self.position_embeddings)
        self.tokenizer.enable_padding(length=context_length, pad_id=PAD_TOKEN_ID)
        self.tokenizer.enable_truncation(context_length)
        self.encoder = TransformerEncoder(loader)
        self.norm = loader.load_layer_norm("final_layer_norm")
        self.head = loader.load_linear("head")

    def fits_context(self, sentence: str) -> bool:
        return not self.tokenizer.encode(sentence.lower()).overflowing

    @torch.inference_mode()
    def embed_sentences(self, sentences: Sequence[str]) -> np.ndarray:
        """Return L2-normalized float32 [N, D]."""
        embeddings = []
        for batch in batched(sentences, BATCH_SIZE):
            token_ids = np.array([self.tokenizer.encode(sentence.lower()).ids for sentence in batch])
            tokens = self._read_token_embeddings(token_ids) + self.position_embeddings
            *_, last_hidden_state = self.encoder.iterate_hidden_states(tokens)
            embeddings.append(F.normalize(self.head(self.norm(last_hidden_state[:, -1])).float()).cpu().numpy())
        return np.concatenate(embeddings)

    def _read_token_embeddings(self, token_ids: np.ndarray) -> torch.Tensor:
        """Read only the rows of `token_ids`, because the embedding table is half of the weights file."""
        unique_ids, inverse_indices = np.unique(token_ids, return_inverse=True)
        with self.loader.open_file() as file:
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            rows = torch.cat([table[token_id : token_id + 1] for token_id in unique_ids.tolist()])
        return rows[torch.from_numpy(inverse_indices.reshape(token_ids.shape))].to(self.loader.device)
