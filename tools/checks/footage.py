"""Checks the default video pipeline on PETS09 S2L1, four MOT sequences and UAV123's person12.

It requires `pip install trackeval`. `mot` reads the sequences from `MOT` in the datasets root.
`usual` runs a baseline: the detector on every frame, then ByteTrack. It requires `pip install trackers`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.optimize import linear_sum_assignment

import v2e
from v2e.retrieval.average_precision import compute_average_precision
from v2e.structures.boxes import compute_iou, convert_to_xyxy
from v2e.utils.paths import get_datasets_root
from v2e.video.detection.tiling import Tiler
from v2e.video.job import DEFAULT_DETECTOR
from v2e.video.readers.factory import open_video

Tracks = Mapping[int, np.ndarray]  # track ID -> rows [N, 5] of frame, left, top, width and height
# PETS09's ground-truth track IDs, grouped by identity. Model-labelled, from their crops.
PETS_IDENTITIES = ((1, 19), (2, 13), (3, 11), (4, 12), (5, 9), (6, 10), (8, 14, 15, 18), (7,), (16,), (17,))
TEXT_QUERIES = ("a woman in a red jacket", "a person in a white hat and a light blue coat")
MOT_SEQUENCES = ("TUD-Campus", "TUD-Stadtmitte", "KITTI-17", "MOT16-11")
MOT_DISTRACTOR_CLASSES = (2, 7, 8, 12)  # person on a vehicle, static person, distractor and reflection
BYTETRACK_SETTINGS: tuple[tuple[float, dict[str, float]], ...] = (  # the minimum score and the tracker's options
    (0.7, {}),
    (0.9, {}),
    (0.3, {"track_activation_threshold": 0.95, "high_conf_det_threshold": 0.9}),
)


def read_pets_tracks() -> Tracks:
    rows_by_track: dict[int, list[list[float]]] = {}
    for frame in ElementTree.parse(get_datasets_root() / "PETS09/PETS2009-S2L1.xml").getroot():
        for person in frame.iter("object"):
            box = next(person.iter("box"))
            center_x, center_y, width, height = (float(box.attrib[name]) for name in ("xc", "yc", "w", "h"))
            row = [int(frame.attrib["number"]) + 1, center_x - width / 2, center_y - height / 2, width, height]
            rows_by_track.setdefault(int(person.attrib["id"]), []).append(row)
    return {track_id: np.array(rows) for track_id, rows in rows_by_track.items()}


def compute_row_iou(first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
    """Return the pairwise IoU of rows whose last four columns are xywh boxes."""
    return compute_iou(convert_to_xyxy(first_rows[:, -4:]), convert_to_xyxy(second_rows[:, -4:]))


def stack_tracks(tracks: Tracks) -> np.ndarray:
    """Return the rows of all `tracks`, with each track's index inserted as column 0."""
    return np.vstack([np.insert(rows, 0, index, 1) for index, rows in enumerate(tracks.values())])


def compute_idf1(true_tracks: Tracks, predicted_tracks: Tracks) -> float:
    from trackeval.metrics import Identity

    true_rows = stack_tracks(true_tracks)
    predicted_rows = stack_tracks(predicted_tracks)
    frame_numbers: list[float] = np.union1d(true_rows[:, 1], predicted_rows[:, 1]).tolist()
    true_by_frame = [true_rows[true_rows[:, 1] == number] for number in frame_numbers]
    predicted_by_frame = [predicted_rows[predicted_rows[:, 1] == number] for number in frame_numbers]
    sequence = {
        "num_gt_ids": len(true_tracks),
        "num_tracker_ids": len(predicted_tracks),
        "num_gt_dets": len(true_rows),
        "num_tracker_dets": len(predicted_rows),
        "gt_ids": [rows[:, 0].astype(int) for rows in true_by_frame],
        "tracker_ids": [rows[:, 0].astype(int) for rows in predicted_by_frame],
        "similarity_scores": list(map(compute_row_iou, true_by_frame, predicted_by_frame)),
    }
    return Identity({"PRINT_CONFIG": False}).eval_sequence(sequence)["IDF1"]


def group_by_track(table: np.ndarray) -> Tracks:
    """Group the rows of a MOT table by their track ID."""
    return {int(track_id): table[table[:, 1] == track_id][:, [0, 2, 3, 4, 5]] for track_id in np.unique(table[:, 1])}


def compute_mot_idf1(directory: Path, tracks: Tracks) -> float:
    """Score `tracks` as MOTChallenge does: from MOT16 on, a box that matches a distractor is not counted."""
    labels = np.loadtxt(directory / "gt/gt.txt", delimiter=",")
    table = stack_tracks(tracks)[:, [1, 0, 2, 3, 4, 5]]
    is_counted = np.ones(len(table), bool)
    if directory.name.startswith("MOT"):
        for frame_index in np.unique(table[:, 0]):
            frame_labels = labels[labels[:, 0] == frame_index]
            row_indices = np.flatnonzero(table[:, 0] == frame_index)
            ious = compute_row_iou(frame_labels[:, :6], table[row_indices])
            rows, columns = linear_sum_assignment(ious * (ious >= 0.5), maximize=True)
            is_distractor = (ious[rows, columns] >= 0.5) & np.isin(frame_labels[rows, 7], MOT_DISTRACTOR_CLASSES)
            is_counted[row_indices[columns[is_distractor]]] = False
    return compute_idf1(group_by_track(labels[labels[:, 6] > 0]), group_by_track(table[is_counted]))


def count_overlapping_frames(first_track: np.ndarray, second_track: np.ndarray) -> int:
    """Count the frames in which the two tracks' boxes have an IoU of at least 0.5."""
    _, first_indices, second_indices = np.intersect1d(first_track[:, 0], second_track[:, 0], return_indices=True)
    return int((np.diag(compute_row_iou(first_track[first_indices], second_track[second_indices])) >= 0.5).sum())


def run_index_command(gallery_directory: Path, *arguments: object) -> tuple[v2e.Gallery, Tracks, float]:
    """Run `v2e index` in a subprocess, to include model loading. Return the gallery, its tracks and the seconds."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "v2e", "index", *map(str, arguments), "--output", str(gallery_directory)]
    subprocess.run(command, check=True)
    seconds = time.perf_counter() - start
    gallery = v2e.Gallery.open(gallery_directory)
    tracks = {sighting.id: sighting.boxes for sighting in gallery.sightings() if sighting.boxes is not None}
    return gallery, tracks, seconds


def check_pets(work_directory: Path) -> None:
    gallery, tracks, seconds = run_index_command(work_directory, get_datasets_root() / "PETS09/vtest.avi")
    true_tracks = read_pets_tracks()
    print(f"PETS09: {seconds:.1f} s, {len(tracks)} sightings, IDF1 {compute_idf1(true_tracks, tracks):.3f}")
    identity_by_sighting = {}
    for sighting_id, rows in tracks.items():
        overlaps = {
            identity: sum(count_overlapping_frames(rows, true_tracks[track_id]) for track_id in identity)
            for identity in PETS_IDENTITIES
        }
        best_identity = max(overlaps, key=overlaps.__getitem__)
        # A sighting that overlaps no identity in at least half of its frames is a distractor, with a unique label.
        is_matched = 2 * overlaps[best_identity] >= len(rows)
        identity_by_sighting[sighting_id] = best_identity if is_matched else (-sighting_id,)
    matches = [
        [identity_by_sighting[hit.id] == identity for hit in gallery.search(gallery.sighting(sighting_id), 999)]
        for sighting_id, identity in identity_by_sighting.items()
    ]
    print(f"Other sightings of the same identity: mAP {np.nanmean(compute_average_precision(np.array(matches))):.3f}")
    for text in TEXT_QUERIES:
        top_hit = gallery.describe(text)[0]
        print(f"The top hit for {text!r} matches the ground-truth tracks {identity_by_sighting[top_hit.id]}")


def check_uav(work_directory: Path) -> None:
    _, tracks, seconds = run_index_command(work_directory, get_datasets_root() / "UAV123/person12", "--fps", 10)
    boxes = np.loadtxt(get_datasets_root() / "UAV123/person12_1.txt", delimiter=",")
    true_track = np.column_stack([np.arange(len(boxes)) + 1, boxes])
    coverage = max(count_overlapping_frames(track, true_track) for track in tracks.values()) / len(true_track)
    print(f"UAV123: {seconds:.1f} s, {len(tracks)} sightings; one covers {coverage:.1%} of the labeled frames")


def check_mot(work_directory: Path) -> None:
    for name in MOT_SEQUENCES:
        directory = get_datasets_root() / "MOT" / name
        _, tracks, seconds = run_index_command(work_directory / name, directory)
        print(f"{name}: {seconds:.1f} s, {len(tracks)} sightings, IDF1 {compute_mot_idf1(directory, tracks):.3f}")


def detect_on_every_frame(path: Path) -> tuple[list[np.ndarray], float]:
    """Return each frame's [N, 5] of xyxy box and score, and the seconds.

    This follows transformers' example, but at v2e's full-frame resolution, which is lower than the processor's default.
    """
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    from v2e.video.detection.detector import DETECTOR_FILES

    start = time.perf_counter()
    model_directory = DEFAULT_DETECTOR.download_files(DETECTOR_FILES)
    processor = AutoImageProcessor.from_pretrained(model_directory)
    network = AutoModelForObjectDetection.from_pretrained(model_directory)
    rows_by_frame = []
    for frame in open_video(str(path)).read_frames():
        width, height = (round(side * Tiler(frame.size).frame_zoom) for side in frame.size)
        with torch.inference_mode():
            outputs = network(**processor(frame.get_resized((width, height)), do_resize=False, return_tensors="pt"))
        (result,) = processor.post_process_object_detection(outputs, 0, [frame.size[::-1]])
        is_person = result["labels"] == network.config.label2id["person"]
        rows_by_frame.append(torch.column_stack([result["boxes"], result["scores"]])[is_person].numpy())
    return rows_by_frame, time.perf_counter() - start


def run_bytetrack(rows_by_frame: list[np.ndarray], fps: float, min_score: float, options: dict[str, float]) -> Tracks:
    from supervision import Detections
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=fps, **options)
    table = []
    for frame_index, rows in enumerate(rows_by_frame, 1):
        kept = rows[rows[:, 4] > min_score]
        tracked = tracker.update(Detections(kept[:, :4], confidence=kept[:, 4], class_id=np.zeros(len(kept), int)))
        table += [
            [frame_index, track_id, *box[:2], *(box[2:] - box[:2])]
            for track_id, box in zip(tracked.tracker_id, tracked.xyxy)
            if track_id >= 0
        ]
    return group_by_track(np.reshape(table, (-1, 6)))


def check_bytetrack_baseline(_work_directory: Path) -> None:
    root = get_datasets_root()
    for path in (root / "PETS09/vtest.avi", *(root / "MOT" / name for name in MOT_SEQUENCES)):
        rows_by_frame, detection_seconds = detect_on_every_frame(path)
        fps = round(len(rows_by_frame) / open_video(str(path)).duration)
        for min_score, options in BYTETRACK_SETTINGS:
            start = time.perf_counter()
            tracks = run_bytetrack(rows_by_frame, fps, min_score, options)
            seconds = detection_seconds + time.perf_counter() - start
            idf1 = compute_mot_idf1(path, tracks) if path.is_dir() else compute_idf1(read_pets_tracks(), tracks)
            settings = {"min_score": min_score, **options}
            print(f"ByteTrack on {path.name} with {settings}: {seconds:.1f} s, {len(tracks)} tracks, IDF1 {idf1:.3f}")


CHECKS = {"pets": check_pets, "mot": check_mot, "uav": check_uav, "usual": check_bytetrack_baseline}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory() as work_directory:
            CHECKS[name](Path(work_directory))


if __name__ == "__main__":
    main()
