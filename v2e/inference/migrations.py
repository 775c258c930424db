"""Upgrades the metadata of ONNX files that earlier releases exported. Imports no torch."""

from typing import Any

from v2e.structures.threshold import MatchThreshold


def migrate_export_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Mark a threshold with no recorded source as public, since it may have been measured on a benchmark."""
    calibration = stored.get("calibration")
    if not calibration or "source" in calibration:
        return stored
    dataset_names = stored.get("trained_on") or ["a dataset that the file does not name"]
    threshold = MatchThreshold.from_dict(calibration).with_source(dataset_names, is_public=True)
    return stored | {"calibration": threshold.to_dict()}
