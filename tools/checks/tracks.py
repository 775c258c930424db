"""Evaluates gallery search on every sixth test identity of Market-1501, with and without track labels.

The gallery receives cameras but no identities, and does not contain the query images. A track is the images of one
identity in one camera and sequence.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import v2e
from tools.checks.common import CachedModel, write_manifest
from v2e.data.datasets import Sample, load_protocols
from v2e.inference.model import Model
from v2e.retrieval.average_precision import compute_average_precision

TRACK_PREFIX_LENGTH = len("0001_c1s1")


def find_ranked_matches(
    model: Model, queries: Sequence[Sample], gallery_samples: Sequence[Sample], has_tracks: bool
) -> np.ndarray:
    """Return a mask [queries, sightings] of the correct hits, without those of the query's identity and camera."""
    sample_by_name = {Path(sample.path).name: sample for sample in gallery_samples}
    manifest_rows = [
        (Path(sample.path).resolve(), sample.camera, Path(sample.path).name[:TRACK_PREFIX_LENGTH] if has_tracks else "")
        for sample in gallery_samples
    ]
    with tempfile.TemporaryDirectory() as work_directory:
        manifest_path = write_manifest(Path(work_directory, "manifest.csv"), ("path", "camera", "track"), manifest_rows)
        gallery = v2e.Gallery.build(Path(work_directory, "gallery"), manifest_path, model, progress=True)
        matches = np.zeros((len(queries), len(gallery)), bool)
        results = gallery.search_each([query.path for query in queries], len(gallery))
        for row, query, hits in zip(matches, queries, results):
            ranked_samples = [sample_by_name[Path(hit.path).name] for hit in hits]
            is_match = [
                sample.identity == query.identity
                for sample in ranked_samples
                if (sample.identity, sample.camera) != (query.identity, query.camera)
            ]
            row[: len(is_match)] = is_match
    return matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    model = CachedModel(v2e.load(parser.parse_args().weights))
    (test_set,) = load_protocols("Market1501")
    identities = set(sorted({sample.identity for sample in test_set.query})[::6])
    queries = [sample for sample in test_set.query if sample.identity in identities]
    gallery_samples = [sample for sample in test_set.gallery if sample.identity in identities]
    for has_tracks in (True, False):
        matches = find_ranked_matches(model, queries, gallery_samples, has_tracks)
        scores = f"Rank-1 {matches[:, 0].mean():.1%}, mAP {np.nanmean(compute_average_precision(matches)):.1%}"
        print(f"{len(queries)} queries among {matches.shape[1]:,} {'tracks' if has_tracks else 'images'}: {scores}")


if __name__ == "__main__":
    main()
