"""A gallery's settings and counters, which are stored as JSON values in the `about` table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from v2e.gallery.index.vector_cache import CacheDescriptor
from v2e.io.serializer import Serializer
from v2e.structures.threshold import MatchThreshold


@dataclass(frozen=True, kw_only=True)
class GalleryMetadata:
    """A key that has not been written yet has its field's default."""

    last_directory: str = ""  # the gallery's POSIX path at its last update
    revision: str = ""  # changes with each transaction that can change search results
    model_name: str = ""  # the file name of the model's copy, or a registry name; empty until a model is stored
    pretrained_name: str | None = None  # the registry name of the pretrained model that it is, or was exported from
    pretrained_version: str | None = None
    fingerprint: str = ""
    is_synthetic: bool | None = None  # whether the model was trained on synthetic data; None if not recorded
    serialized_threshold: dict[str, Any] | None = None  # see `match_threshold`
    vector_cache: CacheDescriptor | None = None
    image_count: int = 0
    adapts_to_cameras: bool = True
    sighting_count_at_fit: int | None = None  # None if the camera adaptation must be fitted again
    changes_since_fit: int = 0
    erased_row_count: int = 0  # zeroed rows of `contents` that compaction has not deleted yet
    needs_vacuum: bool = False
    format_1_files: Sequence[str] = ()  # files that a migration made obsolete

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> "GalleryMetadata":
        """Return the metadata for `values` by stored key. Unknown keys are ignored."""
        supported_keys = values.keys() & METADATA_SERIALIZER.field_by_key.keys()
        return METADATA_SERIALIZER.from_dict({key: values[key] for key in supported_keys})

    @staticmethod
    def get_stored_key(field_name: str) -> str:
        key = METADATA_SERIALIZER.key_by_field[field_name]
        assert key is not None
        return key

    @property
    def match_threshold(self) -> MatchThreshold | None:
        """The threshold that the stored model carries, if any."""
        return None if self.serialized_threshold is None else MatchThreshold.from_dict(self.serialized_threshold)

    @property
    def uses_registry_model(self) -> bool:
        """Whether the model is loaded by its registry name, so that the gallery has no copy of it."""
        return self.model_name == self.pretrained_name


METADATA_SERIALIZER = Serializer(
    GalleryMetadata,
    last_directory="written_in",
    revision="revision",
    model_name="model",
    pretrained_name="named",
    pretrained_version="version",
    fingerprint="fingerprint",
    is_synthetic="generated_data",
    serialized_threshold="calibration",
    vector_cache="cache",
    image_count="pictures",
    adapts_to_cameras="adapt",
    sighting_count_at_fit="fitted_on",
    changes_since_fit="changes",
    erased_row_count="erased",
    needs_vacuum="has_moved_rows",
    format_1_files="format_1_files",
)
