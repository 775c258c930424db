"""The options of indexing, camera updates and search. The methods of `Gallery` document each field."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from v2e.errors import InvalidArgumentError
from v2e.utils.paths import PathLike
from v2e.utils.timestamps import TimeLike

RERANK_CANDIDATE_COUNT = 500
MAX_CLOCK_OFFSET_SECONDS = 100 * 365.25 * 86_400
CameraFilter = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """The parameters of `Gallery.build`, apart from its directory, sources and model."""

    batch_size: int | None = None
    progress: bool = False
    camera: str | None = None
    start: TimeLike | None = None
    restore: bool = False
    adapt: bool | None = None
    tracks: PathLike | None = None
    detector: str | None = None
    fps: float | None = None
    cluster: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.camera is not None:
            _validate_camera_name("camera", self.camera)
        if self.tracks is not None and self.detector is not None:
            raise InvalidArgumentError("`detector` has no effect with `tracks`, which replaces detection. Pass one.")
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise InvalidArgumentError(f"`fps` must be a finite number above 0, got {self.fps}.")


@dataclass(frozen=True, kw_only=True)
class CameraUpdate:
    """The parameters of `Gallery.update_camera`. A setting that is None stays unchanged."""

    name: str
    source: PathLike | None = None
    rename: str | None = None
    clock_offset: float | None = None
    rotate: int | None = None

    def __post_init__(self) -> None:
        if self.source is not None:  # an existing name, which was inferred from a path, need not be printable
            _validate_camera_name("name", self.name)
        if self.rename is not None:
            _validate_camera_name("rename", self.rename)
        offset = self.clock_offset
        if offset is not None and not abs(offset) <= MAX_CLOCK_OFFSET_SECONDS:
            raise InvalidArgumentError(f"`clock_offset` must be a number of seconds within 100 years, got {offset!r}.")
        if self.rotate is not None and self.rotate % 90 != 0:
            raise InvalidArgumentError(f"`rotate` must be a multiple of 90 degrees, got {self.rotate!r}.")
        if all(value is None for value in (self.source, self.rename, self.clock_offset, self.rotate)):
            raise InvalidArgumentError("Pass at least one of `source`, `rename`, `clock_offset` and `rotate`.")


@dataclass(frozen=True)
class SearchOptions:
    """The parameters that all of `Gallery`'s search methods share."""

    top: int
    rerank: bool
    exact: bool
    camera: CameraFilter
    since: TimeLike | None
    until: TimeLike | None

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InvalidArgumentError(f"`top` must be at least 1, got {self.top}.")

    @property
    def candidate_count(self) -> int:
        return max(self.top, RERANK_CANDIDATE_COUNT) if self.rerank else self.top


def _validate_camera_name(parameter: str, name: object) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InvalidArgumentError(f"`{parameter}` must be a non-empty printable string, got {name!r}.")
