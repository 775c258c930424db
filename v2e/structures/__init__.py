"""Data types that several packages share. They import no torch."""

from v2e.structures.detections import Detections
from v2e.structures.threshold import MatchThreshold
from v2e.structures.trajectory import Trajectory

__all__ = ["Detections", "MatchThreshold", "Trajectory"]
