"""Serializes the state of a scan, as JSON and arrays in an .npz file. Unlike a pickle, loading it runs no code."""

import io
import json
from typing import Any

import numpy as np

from v2e.io.serializer import Serializer
from v2e.structures import Detections
from v2e.video.config import DEFAULT_DETECTOR_CONFIG, DEFAULT_TRACKER_CONFIG, DetectorConfig, TrackerConfig
from v2e.video.detection.change_detection import ChangeDetector
from v2e.video.detection.scene_scale import SceneScale
from v2e.video.detection.scheduler import DetectionScheduler
from v2e.video.tracking.crops import CropBuffer
from v2e.video.tracking.cuts import CutDetector
from v2e.video.tracking.mot_tracker import MotTrack, MotTracker
from v2e.video.tracking.track import Track
from v2e.video.tracking.tracker import Tracker

# By the stored "kind". The state has no format version, so none of these strings may change.
# A field that is None is not stored, so a field that older releases lack must default to None.
SERIALIZERS: dict[str, Serializer[Any]] = {
    "Changes": Serializer(
        ChangeDetector,
        current="small",
        reference="reference",
        background_activity="restlessness",
        motion_since_reference="since_reference",
    ),
    "Crops": Serializer(CropBuffer, seconds="seconds", qualities="qualities", pixels="pixels"),
    "CutDetector": Serializer(CutDetector, texture="texture", compared_at="compared_at", history="history"),
    "GivenTrack": Serializer(
        MotTrack, track_id="number", trajectory_rows="rows", crops="crops", cropped_at="cropped_at"
    ),
    "GivenTracks": Serializer(MotTracker, tracks="tracks", out_of_frame_count="outside", config=None),
    "Lookout": Serializer(
        DetectionScheduler,
        changes="changes",
        detected_at="looked_at",
        background_checked_at="restless_seen_at",
        sweep_position="swept",
        detections="people",
        config=None,
        scale="scale",
    ),
    "SceneScale": Serializer(SceneScale, heights="heights", sampled_at="sampled_at"),
    "Track": Serializer(
        Track,
        box="box",
        detected_at="seen_at",
        appearance="look",
        height="height",
        keyframes="path",
        velocity="speed",
        scores="scores",
        isolated_count="times_alone",
        mean_size="shape",
        is_split="is_cut",
        crops="crops",
    ),
    "Tracker": Serializer(
        Tracker,
        frame_size="size",
        scheduler="lookout",
        tracks="tracks",
        timeline="timeline",
        last_pass_at="looked_at",
        motion_estimated_at="glanced_at",
        camera_moved_at="camera_moved_at",
        finished_count="named",
        config=None,
        cuts="cuts",
        orientation_counts="orientation_counts",
        interval_seconds="interval_seconds",
    ),
}
KIND_BY_TYPE = {serializer.record_type: kind for kind, serializer in SERIALIZERS.items()}
PADDING = bytes(1024)  # SQLite may leave stale copies of a deleted row's first bytes, and zeroes the rest


def serialize_state(state: Any) -> bytes:
    """Serialize lists, numbers, arrays and the classes in `SERIALIZERS`, without their configs."""
    arrays: list[np.ndarray] = []

    def encode_value(value: Any) -> Any:
        kind = KIND_BY_TYPE.get(type(value))
        if kind:
            values = SERIALIZERS[kind].to_dict(value)
            return {"kind": kind} | {key: item for key, item in values.items() if item is not None}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Detections):
            value = value.to_array()
        if not isinstance(value, np.ndarray):  # np.savez would pickle it, and deserialize_state could not read that
            raise TypeError(f"The scan state has a {type(value).__name__}, which has no entry in SERIALIZERS.")
        arrays.append(value)
        return {"array": len(arrays) - 1}

    text = json.dumps(state, default=encode_value)
    content = io.BytesIO()
    np.savez(content, *arrays, json=np.frombuffer(text.encode(), np.uint8))
    return PADDING + content.getvalue()


def deserialize_state(
    content: bytes,
    tracker_config: TrackerConfig = DEFAULT_TRACKER_CONFIG,
    detector_config: DetectorConfig = DEFAULT_DETECTOR_CONFIG,
) -> Any:
    """Invert `serialize_state`, and attach the given configs."""
    with np.load(io.BytesIO(content[len(PADDING) :])) as stored:

        def decode_object(values: dict[str, Any]) -> Any:
            if "array" in values:
                return stored[f"arr_{values['array']}"]
            serializer = SERIALIZERS[values.pop("kind")]
            if serializer.record_type is DetectionScheduler:
                values["people"] = Detections.from_array(values["people"])
                return serializer.from_dict(values, config=detector_config)
            if serializer.record_type in (Tracker, MotTracker):
                return serializer.from_dict(values, config=tracker_config)
            return serializer.from_dict(values)

        return json.loads(stored["json"].tobytes(), object_hook=decode_object)
