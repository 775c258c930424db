"""The parameters of detection and tracking. docs/tracking.md lists them."""

from dataclasses import dataclass

from v2e.errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class DetectorConfig:
    """Where the detector runs in a frame, and which of its boxes are kept. The default scores suit DETR.

    Raises:
        InvalidArgumentError: if a score or an overlap is outside [0, 1], or a size, zoom or duration is not positive.
    """

    person_labels: tuple[str, ...] = ("person", "people", "pedestrian", "human")
    """The lower-case class names that count as a person."""
    min_score: float = 0.3
    """Boxes with a lower score are discarded."""
    confident_score: float = 0.8
    """Above this, a box accounts for the changed pixels around it and is checked again when they change."""
    tile_candidate_score: float = 0.6
    """Above this, a small box in the full-frame pass is checked in a tile."""
    full_frame_score: float = 0.97
    """From this on, a large box of the full-frame pass takes precedence over the tiles' boxes, and a box is a
    sample of the scene's person heights."""
    duplicate_iou: float = 0.45
    """The IoU above which two boxes are duplicates."""
    duplicate_containment: float = 0.8
    """The fraction of the smaller box inside the larger above which boxes from two passes are duplicates."""

    min_input_pixels: int = 640 * 480
    """A frame with fewer pixels is upscaled to this many, by at most `max_zoom`."""
    max_input_pixels: int = 960 * 544
    """A frame with more pixels is downscaled to this many."""
    max_zoom: float = 2
    """The largest scale factor of the full-frame pass."""
    min_relative_zoom: float = 0.7
    """The smallest factor by which a reduced pass scales the input of the full-frame pass."""
    large_person_pixels: float = 90
    """The height in the detector's input that a reduced pass keeps for the scene's median person."""
    full_resolution_seconds: float = 10
    """The longest video time between full-resolution passes. With 0, no pass is reduced."""
    tiling_zoom: float = 0.9
    """Tiles are used if the scale factor of the full-frame pass is below this."""
    tile_size: tuple[int, int] = (768, 432)
    """A tile's width and height in frame pixels."""
    tile_zoom: float = 1.25
    """The scale factor of a tile."""
    small_person_pixels: float = 56
    """The height in the detector's input below which a person is checked in a tile. A scene whose median person
    is smaller has no reduced passes."""
    sweep_seconds: float = 2.5
    """The period in which every tile of a moving camera is checked once."""
    dynamic_cell_counts: tuple[int, int] = (12, 60)
    """The numbers of changed dynamic-background cells at which the two `recheck_seconds` apply."""
    recheck_seconds: tuple[float, float] = (60, 6)
    """The interval between checks of dynamic background, interpolated over `dynamic_cell_counts`."""

    def __post_init__(self) -> None:
        _validate_fractions(self, "min_score confident_score tile_candidate_score full_frame_score")
        _validate_fractions(self, "duplicate_iou duplicate_containment min_relative_zoom")
        _validate_positive(self, "min_input_pixels max_input_pixels max_zoom tile_size tile_zoom small_person_pixels")
        _validate_positive(self, "sweep_seconds recheck_seconds min_relative_zoom large_person_pixels")


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """When tracks start and end, how detections are matched to them, and which crops they keep.

    Distances are in body heights. A momentum is the weight of the old value in an exponential moving average.

    Raises:
        InvalidArgumentError: if a score, momentum or fraction is outside [0, 1], or a duration, count or deviation is
            not positive.
    """

    detection_interval_seconds: float = 0.5
    """The video time between detection passes."""
    large_person_interval_factor: float = 0.6
    """The factor on `detection_interval_seconds` in a scene of large people, who often occlude each other."""
    motion_interval_seconds: float = 0.1
    """The video time between estimates of a moving camera's motion, and between checks for a cut."""
    camera_settle_seconds: float = 2
    """How long a camera counts as moving after its last motion."""

    max_age_seconds: float = 4.0
    """How long a track lasts without a detection."""
    max_tentative_age_seconds: float = 0.9
    """The same for a track that has one detection or has left the frame."""
    max_track_seconds: float = 600
    """A longer track is split, which bounds memory and the delay of results."""
    cut_correlation: float = 0.25
    """Two frames whose textures correlate less than this at every shift are separated by a cut."""
    cut_track_fraction: float = 0.5
    """An abrupt change is a cut if new people appear, and less than this fraction of the tracks continue."""

    new_track_score: float = 0.85
    """The score from which an unmatched detection starts a track."""
    certain_score: float = 0.98
    """The score from which one detection confirms a track, and starts one regardless of `max_new_track_overlap`."""
    max_new_track_overlap: float = 0.6
    """The largest fraction of a detection that tracked boxes may cover for it to start a track."""
    min_confident_detections: int = 2
    """How many detections of `new_track_score` confirm a track, together with `min_mean_score`."""
    min_mean_score: float = 0.75
    """The mean score that such a track needs."""
    min_relative_height: float = 0.5
    """A track under this fraction of the scene's median height needs a median score of `certain_score`."""
    isolation_overlap: float = 0.25
    """A detection is isolated if other tracks cover less than this fraction of it."""
    min_overlapped_detections: int = 6
    """How many detections a track needs if none of them is isolated."""

    position_std: float = 0.08
    """The standard deviation of a detection's center."""
    drift_std: float = 0.3
    """What each second without a detection adds to `position_std`."""
    initial_drift_std: float = 1.0
    """The same while the track's velocity is unknown."""
    log_size_std: float = 0.15
    """The standard deviation of the logarithm of a detection's height."""
    appearance_weight: float = 40
    """The matching cost per unit of cosine distance between appearance features."""
    score_weight: float = 4
    """The matching cost per unit of 1 - score."""
    max_match_cost: float = 13
    """The cost, a negative log-likelihood, from which a detection does not match a track."""

    coasting_seconds: float = 1.0
    """An undetected track is extrapolated by at most this many seconds of its velocity."""
    velocity_momentum: float = 0.4
    """The momentum of a track's velocity."""
    height_momentum: float = 0.6
    """The momentum of the body height."""
    box_size_momentum: float = 0.8
    """The momentum of the mean box size, against which shadows are recognized."""
    appearance_momentum: float = 0.75
    """The momentum of the appearance feature."""

    max_crop_count: int = 8
    """The most crops that a track keeps."""
    max_embedded_crop_count: int = 4
    """The most crops of a detected track that are embedded."""
    min_relative_crop_quality: float = 0.5
    """A crop is embedded if it has this fraction of the quality of the track's best."""
    mot_crop_interval_seconds: float = 0.2
    """The video time between candidate crops of a track from a MOT file."""

    def __post_init__(self) -> None:
        _validate_fractions(self, "new_track_score certain_score min_mean_score min_relative_crop_quality")
        _validate_fractions(self, "max_new_track_overlap isolation_overlap min_relative_height")
        _validate_fractions(self, "cut_correlation cut_track_fraction large_person_interval_factor")
        _validate_fractions(self, "velocity_momentum height_momentum box_size_momentum appearance_momentum")
        _validate_positive(self, "detection_interval_seconds motion_interval_seconds coasting_seconds")
        _validate_positive(self, "max_age_seconds max_tentative_age_seconds max_track_seconds max_match_cost")
        _validate_positive(self, "position_std log_size_std min_overlapped_detections max_crop_count")
        _validate_positive(self, "large_person_interval_factor max_embedded_crop_count")


def _validate_fractions(config: object, field_names: str) -> None:
    for name in field_names.split():
        value = getattr(config, name)
        if not 0 <= value <= 1:
            raise InvalidArgumentError(f"{type(config).__name__}.{name} must be in [0, 1], got {value!r}.")


def _validate_positive(config: object, field_names: str) -> None:
    for name in field_names.split():
        value = getattr(config, name)
        numbers = value if isinstance(value, tuple) else (value,)
        if not all(number > 0 for number in numbers):
            raise InvalidArgumentError(f"{type(config).__name__}.{name} must be positive, got {value!r}.")


DEFAULT_DETECTOR_CONFIG = DetectorConfig()
DEFAULT_TRACKER_CONFIG = TrackerConfig()
