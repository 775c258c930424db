"""One instance of each class that reaches a file or public JSON, with a different value in each field.

tests/fixtures/release-43a9963/records holds what that release wrote for these values, so the values must not change.
"""

from datetime import datetime

import numpy as np
from PIL import Image

from v2e.checkpoints.metadata import Metadata
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.evaluation.method import EvaluationMethod
from v2e.evaluation.provenance import Provenance
from v2e.experiments.observer_study.analysis import ClassSignificance, StudyResult
from v2e.gallery.index.ivf import IVFQuantizer
from v2e.gallery.results import SearchContext, SearchResult
from v2e.gallery.sighting import DescriptionHit, Hit, Sighting
from v2e.gallery.storage.video_record import VideoRecord
from v2e.gallery.summary import GallerySummary
from v2e.inference.attribute_differences import AttributeDifference
from v2e.inference.comparison import ComparedImage, Comparison
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation, ImpostorQuantiles, Whitening
from v2e.structures import Detections
from v2e.structures.attributes import Attribute, AttributeSchema
from v2e.structures.threshold import MatchThreshold
from v2e.video.detection.change_detection import ChangeDetector
from v2e.video.detection.scheduler import DetectionScheduler
from v2e.video.readers.base import FramePosition
from v2e.video.tracking.crops import CropBuffer
from v2e.video.tracking.mot_tracker import MotTrack, MotTracker
from v2e.video.tracking.track import Track
from v2e.video.tracking.tracker import Tracker

POSITION = FramePosition(frame_index=31, seconds=3.0, pts=30720, corrupt_count=2)
CROPS = CropBuffer(seconds=[1.5], qualities=[0.75], pixels=[np.full((4, 2, 3), 7, np.uint8)])
TRACKER = Tracker(
    frame_size=(320, 240),
    scheduler=DetectionScheduler(
        changes=ChangeDetector(
            current=np.full((2, 2, 3), 1, np.uint8),
            reference=np.full((2, 2, 3), 2, np.uint8),
            background_activity=np.array([[0.5]]),
            motion_since_reference=np.array([1, 3 + 4j]),
        ),
        detected_at=2.25,
        background_checked_at=-np.inf,
        sweep_position=1.75,
        detections=Detections(np.array([[1.0, 2, 3, 4]]), np.array([0.9])),
    ),
    tracks=[
        Track(
            box=np.array([5.0, 6, 7, 8]),
            detected_at=2.125,
            appearance=np.array([0.6, 0.8], np.float32),
            height=np.float32(60),
            keyframes=[[1.5, 5, 6, 7, 8]],
            velocity=np.array([9.0, 10]),
            scores=[0.99],
            isolated_count=3,
            mean_size=np.array([24.0, 61]),
            is_split=True,
            crops=CROPS,
        )
    ],
    timeline=[[31, 3.0]],
    last_pass_at=2.5,
    motion_estimated_at=2.875,
    camera_moved_at=0.25,
    finished_count=4,
)
MOT_TRACKER = MotTracker(
    tracks=[MotTrack(track_id=5, trajectory_rows=[[31, 3.0, 1, 2, 3, 4]], crops=CROPS, cropped_at=1.25)],
    out_of_frame_count=6,
)
VIDEO_RECORD = VideoRecord(
    file_signature=[1, 2, 3],
    content_key="aa",
    first_frame_key="bb",
    file_start_timestamp=100.0,
    start_timestamp=200.0,
    duration=6.0,
    tracks_path="gate.txt",
    tracks_digest="cc",
    detector="some/detector",
    fps=10.0,
    seconds_read=3.0,
    is_finished=False,
    is_restoring=True,
    problems=["gate.mp4 is truncated."],
)
CAMERA_ADAPTATION = CameraAdaptation(
    global_center=np.array([0.25, 0.5], np.float32),
    camera_centers={1: np.array([0.75, 1], np.float32)},
    whitening=Whitening(directions=np.array([[1], [0]], np.float32), gains=np.array([0.125], np.float32)),
    is_zero_shot=True,
    identities_per_sighting=0.375,
    image_impostors=ImpostorQuantiles(p90=0.1, p99=0.2),
    sighting_impostors=ImpostorQuantiles(p90=0.3, p99=0.4),
    unwhitened_impostors=ImpostorQuantiles(p90=0.5, p99=0.6),
)
IVF_QUANTIZER = IVFQuantizer(
    projection=np.eye(3, 2, dtype=np.float32), centroids=np.ones((4, 2), np.float32), max_scanned_vectors=np.arange(6)
)
SCHEMA = AttributeSchema((Attribute(group="hat", value="yes", negative_value="no"),))
MATCH_THRESHOLD = MatchThreshold(
    distance=0.5, false_match_rate=0.01, true_match_rate=0.75, identity_count=16, source="AGReIDv2", is_public=False
)
METADATA = Metadata(
    schema=SCHEMA,
    calibration=MATCH_THRESHOLD,
    attribute_classifier=AttributeClassifier(
        schema=SCHEMA, weights=np.ones((2, 1), np.float32), bias=np.zeros(1, np.float32), multi_valued_groups=("hat",)
    ),
    is_synthetic=True,
    pretrained_name="siglip2",
    trained_on={"AGReIDv2": "train"},
    plugins={"MODEL.HEADS.NAME": "some_plugin"},
    training_fingerprints=b"12345678",
    input_digests={"data": "dd"},
)
SIGHTING = Sighting(
    id=7,
    path="videos/gate.mp4",
    source="videos",
    camera="gate",
    time=datetime.fromisoformat("2026-05-31T14:30:00+02:00"),
    until=datetime.fromisoformat("2026-05-31T14:30:02+02:00"),
    track="3",
    pictures=8,
    start=1.5,
    end=3.5,
    boxes=np.array([[16, 1, 2, 3, 4]]),
)
HIT = Hit(**vars(SIGHTING), distance=0.25, same_person=False, looks_alike=True)
DESCRIPTION_HIT = DescriptionHit(**vars(HIT), agrees={"hat": True}, probabilities={"hat": 0.875})
SEARCH_CONTEXT = SearchContext(
    searched_count=9, is_synthetic=True, get_thumbnail={}.get, terms=["hat"], ignored_words=["tall"]
)

# By the name of the fixture that holds the output of their `to_dict`.
PUBLIC_RECORDS = {
    "sighting": SIGHTING,
    "hits": SearchResult([HIT, DESCRIPTION_HIT], SEARCH_CONTEXT, verdict="Nobody is close."),
    "summary": GallerySummary(
        format_version=2,
        model="siglip2",
        sighting_count=3,
        image_count=4,
        removed_image_count=5,
        cameras=[{"name": "gate"}],
        sources={"videos": 3},
        videos={"videos/gate.mp4": {"seconds_read": 3.0}},
        is_adapted=True,
        threshold=0.25,
        threshold_description="Measured.",
    ),
    "provenance": Provenance(weights="run/model_final.pth", sha256="ee", seed=3, recipe="ff"),
    "method": EvaluationMethod(
        metric="euclidean", flip=True, size=(64, 32), expansion=(5, 3.0, 1), reranking=(20, 6, 0.3)
    ),
    "comparison": Comparison(
        distance=0.25,
        match_threshold=MATCH_THRESHOLD,
        images=(ComparedImage("a.png", Image.new("RGB", (2, 4)), np.ones(2), head_box=[0, 0, 1, 0.25]),),
        is_synthetic=True,
        no_verdict="the threshold is for other cameras",
        shares={"hat": 1.0},
        bit_shares={"hat=yes": 1.0},
        differences=[AttributeDifference(group="hat", share=1.0, values=("yes", "no"))],
        decomposed_distance=1.5,
        sum_of_parts=1.75,
    ),
    "study": StudyResult(
        classes=[
            ClassSignificance(
                number="Q1",
                group="hat",
                mean=75.0,
                chance_score=50.0,
                standard_error=2.5,
                margin=5.0,
                t=10.0,
                p=0.001,
                distinct=True,
                error_rate=0.25,
            )
        ],
        answer_count=12,
        observer_count=3,
        select_all_observers=["A"],
    ),
}
