"""The linear attribute classifier on a model's embeddings. Checkpoints, exports and galleries share its file format."""

import io
import json
import zipfile
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from v2e.description.attributes.vocabulary import AttributeVocabulary
from v2e.errors import FileFormatError, V2EError
from v2e.io.format_version import validate_format_version
from v2e.structures.attributes import AttributeSchema

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class AttributeClassifier:
    """One calibrated logistic regression for each of the M binary attributes of `schema`."""

    schema: AttributeSchema
    weights: np.ndarray  # [D, M]
    bias: np.ndarray  # [M]
    multi_valued_groups: tuple[str, ...] = ()  # the groups in which a person may have several values

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the logits [N, M] of L2-normalized `embeddings` [N, D]."""
        return embeddings @ self.weights + self.bias

    @cached_property
    def vocabulary(self) -> AttributeVocabulary:
        return AttributeVocabulary(self.schema, self.multi_valued_groups)

    def to_bytes(self) -> bytes:
        """Serialize the classifier as an .npz file."""
        metadata = {
            "format_version": FORMAT_VERSION,
            "schema": self.schema.to_rows(),
            "combinable": self.multi_valued_groups,
        }
        buffer = io.BytesIO()
        np.savez(buffer, about=json.dumps(metadata), weights=self.weights, bias=self.bias)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, source: object) -> "AttributeClassifier":
        """Deserialize the output of `to_bytes`. `source` names the containing file in error messages."""
        try:
            with np.load(io.BytesIO(content)) as arrays:
                metadata = json.loads(arrays["about"].item())
                weights = arrays["weights"]
                bias = arrays["bias"]
            validate_format_version(metadata["format_version"], FORMAT_VERSION, "attribute classifier", source)
            return cls(AttributeSchema.from_rows(metadata["schema"]), weights, bias, tuple(metadata["combinable"]))
        except V2EError:
            raise
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise FileFormatError(f"The attribute classifier in {source} is corrupt ({error}).") from None
