"""A consistent view of a gallery: its database and its in-memory index at one revision."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from v2e.errors import create_unknown_name_error
from v2e.gallery.index.vector_index import RowFilter
from v2e.gallery.options import CameraFilter
from v2e.gallery.sighting import Sighting
from v2e.gallery.storage.store import GalleryStore
from v2e.io.manifest_columns import normalize_label
from v2e.utils.timestamps import TimeLike, parse_time_range


class SearchState:
    """The in-memory data of one revision, which all snapshots of that revision share."""

    def __init__(self, store: GalleryStore, previous: "SearchState | None" = None) -> None:
        self._revision = _get_revision(store)
        self.adaptation = store.load_camera_adaptation()
        self.camera_ids = store.get_camera_ids_by_name()
        self.attribute_classifier = store.load_attribute_classifier()
        self.index = store.load_index(self.adaptation)
        vector_cache = store.metadata.vector_cache
        self._cache_name = vector_cache["name"] if self.index.is_cached and vector_cache else None
        self._derived_by_segment: dict[int, np.ndarray] = {}
        # Segment 0 is the vector cache. Updates only append to it, so the values derived from it stay valid.
        if (
            previous
            and self._cache_name
            and previous._cache_name == self._cache_name
            and 0 in previous._derived_by_segment
        ):
            self._derived_by_segment[0] = previous._derived_by_segment[0]

    def is_current(self, store: GalleryStore) -> bool:
        return self._revision == _get_revision(store)

    def iterate_derived(self, derive: Callable[[np.ndarray], np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (description features, `derive(features)`) for each segment of the index.

        Results are memoized, so `derive` must be row-wise and the same function in every call.
        """
        for segment_index, segment in enumerate(self.index.segments):
            features = segment.description_features
            assert features is not None
            derived = self._derived_by_segment.get(segment_index)
            if derived is None:
                derived = derive(features)
            elif len(derived) < len(features):
                derived = np.concatenate([derived, derive(features[len(derived) :])])
            self._derived_by_segment[segment_index] = derived
            yield features, derived


class GallerySnapshot:
    """A store and the `SearchState` of its revision. Valid only inside `GalleryReader.open_snapshot`."""

    def __init__(self, store: GalleryStore, state: SearchState) -> None:
        self.store = store
        self.index = state.index
        self.adaptation = state.adaptation
        self.camera_ids = state.camera_ids
        self.attribute_classifier = state.attribute_classifier
        self.iterate_derived = state.iterate_derived

    def build_mask(
        self, camera: CameraFilter, since: TimeLike | None, until: TimeLike | None, excluded: Sequence[Sighting] = ()
    ) -> np.ndarray:
        """Return a boolean mask of the index positions that pass the filters and are not in `excluded`."""
        names = [camera] if isinstance(camera, (str, int)) else camera
        camera_ids = None
        if names is not None:
            camera_ids = tuple(camera_id for name in names for camera_id in self._find_camera_ids(str(name)))
        mask = self.index.build_mask(RowFilter(camera_ids, *parse_time_range(since, until)))
        return mask & ~np.isin(self.index.ids, [sighting.id for sighting in excluded]) if excluded else mask

    def get_sightings_at(self, positions: np.ndarray) -> list[Sighting]:
        """Return the sightings at these index positions, in the same order."""
        return self.store.get_sightings(self.index.ids[positions].tolist())

    def _find_camera_ids(self, name: str) -> list[int]:
        """Return the camera with exactly this name, or else all whose normalized names match it."""
        if name in self.camera_ids:
            return [self.camera_ids[name]]
        label = normalize_label(name)
        matches = [
            camera_id for stored_name, camera_id in self.camera_ids.items() if normalize_label(stored_name) == label
        ]
        if matches:
            return matches
        raise create_unknown_name_error(
            "camera", name, self.camera_ids, "" if self.camera_ids else "This gallery has no named cameras."
        )


def _get_revision(store: GalleryStore) -> tuple[str, bool]:
    """Return the stored revision and whether the vector cache exists, since a user may delete it at any time."""
    vector_cache = store.metadata.vector_cache
    return store.metadata.revision, vector_cache is not None and (store.directory / vector_cache["name"]).exists()
