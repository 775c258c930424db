"""A pretrained model's text encoder, with the ranker for its text queries."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import constants

from v2e.description.ranking.query_bank import generate_query_bank
from v2e.description.ranking.text_ranker import CLASS_PROMPTS, TextRanker
from v2e.errors import V2EError
from v2e.inference.backends.siglip.text_encoder import SiglipTextEncoder
from v2e.inference.backends.siglip.transformer import WeightLoader
from v2e.inference.registry import CONFIG_FILE, PRETRAINED_MODELS, TOKENIZER_FILE, WEIGHTS_FILE
from v2e.io.files import atomic_write
from v2e.utils.amp import resolve_dtype
from v2e.utils.device import get_usable_device, validate_device
from v2e.utils.hashing import compute_digest

logger = logging.getLogger(__name__)


class TextEncoder:
    """Embeds sentences in the space of a pretrained model's body-part embeddings.

    Args:
        name: the name of the pretrained model.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if a usable one exists.

    Attributes:
        ranker: scores image embeddings against a sentence's embedding.
    """

    def __init__(self, name: str, device: str | None = None) -> None:
        spec = PRETRAINED_MODELS[name]
        torch_device = validate_device(device or get_usable_device())
        directory = spec.repository.download_files([CONFIG_FILE, WEIGHTS_FILE, TOKENIZER_FILE])
        loader = WeightLoader(directory, "text", torch_device, resolve_dtype("fastest", torch_device))
        self._network = SiglipTextEncoder(loader, directory / TOKENIZER_FILE)
        query_bank = generate_query_bank()
        embeddings = self._embed_with_disk_cache([*query_bank, *CLASS_PROMPTS], spec.fingerprint)
        self.ranker = TextRanker(embeddings[: len(query_bank)], embeddings[len(query_bank) :])

    def embed_sentences(self, sentences: Sequence[str]) -> np.ndarray:
        """Return L2-normalized float32 [N, D]. A sentence that is longer than the context is truncated."""
        return self._network.embed_sentences(sentences)

    def fits_context(self, sentence: str) -> bool:
        """Return whether `sentence` is embedded without truncation."""
        return self._network.fits_context(sentence)

    def _embed_with_disk_cache(self, sentences: list[str], fingerprint: str) -> np.ndarray:
        """Embed built-in `sentences` once per machine. User queries must never be written to this cache."""
        path = Path(constants.HF_ASSETS_CACHE, "v2e", f"sentences-{compute_digest(fingerprint, sentences)}.npy")
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        logger.info("Preparing text search. This happens once.")
        embeddings = self.embed_sentences(sentences)
        with suppress(OSError, V2EError), atomic_write(path) as file:  # the cache may be read-only
            np.save(file, embeddings)
        return embeddings


load_text_encoder = cache(TextEncoder)
