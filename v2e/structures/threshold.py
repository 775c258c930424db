"""The distance threshold of the match decision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from v2e.errors import FileFormatError
from v2e.utils.paths import redact_path

REQUIRED_KEYS = ("threshold", "false_match_rate", "identities")


@dataclass(frozen=True, kw_only=True)
class MatchThreshold:
    """The cosine distance up to which two images count as one identity, and how it was measured.

    Attributes:
        distance: the threshold, from 0 to 2.
        false_match_rate: the fraction of impostor pairs that it accepts.
        identity_count: the number of identities that it was measured on.
        true_match_rate: the fraction of genuine pairs that it accepts, or None if that was not measured.
        source: the name of the data that it was measured on, or None until `with_source` sets it.
        is_public: whether `source` is a public dataset. Such a threshold does not transfer to other cameras.
    """

    distance: float
    false_match_rate: float
    identity_count: int
    true_match_rate: float | None = None
    source: str | None = None
    is_public: bool = False

    def with_source(self, dataset_names: Iterable[str], is_public: bool) -> Self:
        """Return a copy that records the data that the threshold was measured on.

        Args:
            dataset_names: names or paths. Paths are redacted, because model files are shared.
            is_public: whether the data is a public dataset.
        """
        return replace(self, source=", ".join(map(redact_path, dataset_names)), is_public=is_public)

    def to_dict(self) -> dict[str, Any]:
        """Return the `calibration` entry of checkpoints, ONNX exports, galleries and JSON output."""
        stored: dict[str, Any] = {
            "threshold": self.distance,
            "false_match_rate": self.false_match_rate,
            "identities": self.identity_count,
        }
        if self.true_match_rate is not None:
            stored["true_match_rate"] = self.true_match_rate
        if self.source is not None:
            stored["source"] = self.source
            stored["public"] = self.is_public
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`.

        Raises:
            FileFormatError: if `stored` is not a mapping with all of `REQUIRED_KEYS`.
        """
        if not isinstance(stored, Mapping) or not all(key in stored for key in REQUIRED_KEYS):
            raise FileFormatError(f"A stored calibration must have the keys {REQUIRED_KEYS}, got {stored!r}.")
        return cls(
            distance=stored["threshold"],
            false_match_rate=stored["false_match_rate"],
            identity_count=stored["identities"],
            true_match_rate=stored.get("true_match_rate"),
            source=stored.get("source"),
            is_public=stored.get("public", False),
        )
