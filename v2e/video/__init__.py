"""Video decoding, person detection and tracking. The public names are imported on first use."""

from typing import TYPE_CHECKING

from v2e.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from v2e.video.config import DetectorConfig, TrackerConfig
    from v2e.video.detection.detector import Detector
    from v2e.video.readers.base import VideoSource
    from v2e.video.readers.factory import open_video
    from v2e.video.tracking.tracker import Tracker

__all__ = ["Detector", "DetectorConfig", "Tracker", "TrackerConfig", "VideoSource", "open_video"]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "Detector": "detection.detector",
        "DetectorConfig": "config",
        "Tracker": "tracking.tracker",
        "TrackerConfig": "config",
        "VideoSource": "readers.base",
        "open_video": "readers.factory",
    },
)
