"""The metadata that checkpoints and ONNX exports store with a model's weights. Imports no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.io.serializer import Serializer
from v2e.structures.attributes import AttributeSchema
from v2e.structures.threshold import MatchThreshold
from v2e.utils.paths import redact_path


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """Everything that is stored with a model, other than its weights and config.

    Attributes:
        schema: the binary attributes that the network was trained to predict.
        calibration: the match threshold, with its error rates and its source.
        attribute_classifier: the classifier for search by description.
        is_synthetic: whether the model was trained on synthetic data.
        pretrained_name: the registry name of the pretrained model that this is, or was exported from.
        trained_on: for each training dataset's name, the splits that were used: "train" or "all".
        plugins: for each config key that selects a plugin's component, the name of that plugin.
        training_fingerprints: fingerprints of the training images and identities.
        input_digests: digests of the run's training data ("data") and initial weights ("start").
    """

    schema: AttributeSchema | None = None
    calibration: MatchThreshold | None = None
    attribute_classifier: AttributeClassifier | None = None
    is_synthetic: bool = False
    pretrained_name: str | None = None
    trained_on: dict[str, str] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)
    training_fingerprints: bytes = b""
    input_digests: dict[str, str] = field(default_factory=dict)

    def to_stored(self, encode: Callable[[bytes], Any]) -> dict[str, Any]:
        """Return plain values by stored key. `encode` converts bytes to a type that the file format supports."""
        return {
            **METADATA_SERIALIZER.to_dict(self),
            "schema": self.schema and self.schema.to_rows(),
            "calibration": self.calibration and self.calibration.to_dict(),
            "trained_on": {redact_path(name): splits for name, splits in self.trained_on.items()},
            "seen": encode(self.training_fingerprints) if self.training_fingerprints else None,
            "recogniser": self.attribute_classifier and encode(self.attribute_classifier.to_bytes()),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], decode: Callable[[Any], bytes], source: object) -> "Metadata":
        """Invert `to_stored`. A field that an earlier release did not store keeps its default."""
        values = {key: stored[key] for key in METADATA_SERIALIZER.field_by_key if stored.get(key) is not None}
        if "schema" in values:
            values["schema"] = AttributeSchema.from_rows(values["schema"])
        if "calibration" in values:
            values["calibration"] = MatchThreshold.from_dict(values["calibration"])
        if "recogniser" in values:
            values["recogniser"] = AttributeClassifier.from_bytes(decode(values["recogniser"]), source)
        if "seen" in values:
            values["seen"] = decode(values["seen"])
        return METADATA_SERIALIZER.from_dict(values)


METADATA_SERIALIZER = Serializer(
    Metadata,
    schema="schema",
    calibration="calibration",
    attribute_classifier="recogniser",
    is_synthetic="generated_data",
    pretrained_name="named",
    trained_on="trained_on",
    plugins="plugins",
    training_fingerprints="seen",
    input_digests="inputs",
)


def collect_training_splits(cfg: Any, previous_splits: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return `Metadata.trained_on` for a run of `cfg` whose initial weights were trained on `previous_splits`."""
    splits_by_dataset = dict(previous_splits or {})
    for name in map(redact_path, cfg.DATASETS.NAMES):
        splits_by_dataset[name] = "all" if cfg.DATASETS.COMBINEALL else splits_by_dataset.get(name, "train")
    return splits_by_dataset
