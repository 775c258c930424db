"""Measures, on real data, the gain from camera adaptation and the actual false match rate at a nominal 1%.

The gallery receives each image's camera, but no identity labels.
"""

import argparse
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

import v2e
from tools.checks.common import CachedModel, collect_labels, write_manifest
from v2e.data.datasets import Sample, load_protocols
from v2e.data.datasets.build import open_dataset
from v2e.gallery.search.reader import GalleryReader
from v2e.gallery.sighting import Sighting
from v2e.inference.model import Model
from v2e.io.images import list_images
from v2e.retrieval import evaluate
from v2e.retrieval.similarity import l2_normalize

PAIR_COLUMNS = ("Rank-1 raw", "adapted", "mAP raw", "adapted", "false matches", "true matches", "with labels")
SEARCH_COLUMNS = ('"same" for an impostor', "for the query identity")
TARGET_SEARCH_COUNT = 200


class Split(NamedTuple):
    query: Sequence[Sample]
    gallery: Sequence[Sample]


def load_splits(dataset_name: str) -> list[Split]:
    if dataset_name in ("VIPeR", "PRID"):
        dataset = open_dataset(dataset_name)
        splits = []
        for seed in range(10):
            test_pairs = [dataset.sample_pairs[index] for index in dataset.split_identities(seed)[2]]
            splits.append(Split([first for first, _ in test_pairs], [second for _, second in test_pairs]))
        return splits
    if Path(dataset_name).is_dir():  # CUHK03's <identity>_<shot>.jpg, in which shots 5 to 9 are from the second camera
        samples = []
        for path in list_images(dataset_name):
            identity, shot = map(int, re.findall(r"\d+", Path(path).stem))
            samples.append(Sample(path, identity, shot // 5))
        query, gallery = ([sample for sample in samples if sample.camera == camera] for camera in (0, 1))
        return [Split(query, gallery)]
    return [Split(test_set.query, test_set.gallery) for test_set in load_protocols(dataset_name)]


def evaluate_split(model: Model, split: Split, work_directory: Path) -> list[float]:
    """Index all images of `split` in one gallery. Return the fractions for `PAIR_COLUMNS` and `SEARCH_COLUMNS`."""
    sample_by_path = {str(Path(sample.path).resolve()): sample for sample in (*split.query, *split.gallery)}
    manifest_rows = [(path, sample.camera) for path, sample in sample_by_path.items()]
    manifest_path = write_manifest(work_directory / "manifest.csv", ("path", "camera"), manifest_rows)
    gallery = v2e.Gallery.build(work_directory / "gallery", manifest_path, model, progress=True)
    sighting_by_sample = {sample_by_path[sighting.path]: sighting for sighting in gallery.sightings()}
    sighting_ids = sorted(sighting.id for sighting in sighting_by_sample.values())
    reader = GalleryReader(gallery.directory)
    with reader.open_snapshot() as snapshot:
        rows, raw_embeddings = snapshot.store.get_raw_embeddings(sighting_ids)
        adapted_embeddings = snapshot.index.get_embeddings(np.argsort(snapshot.index.ids))
    query_indices, gallery_indices = (
        np.searchsorted(rows["id"], [sighting_by_sample[sample].id for sample in samples]) for samples in split
    )
    labels = collect_labels(split.query, split.gallery)
    raw_scores, adapted_scores = (
        evaluate(embeddings[query_indices], embeddings[gallery_indices], *labels)
        for embeddings in (l2_normalize(raw_embeddings), adapted_embeddings)
    )

    query_ids, gallery_ids, query_cameras, gallery_cameras = labels
    distances = 1 - adapted_embeddings[query_indices] @ adapted_embeddings[gallery_indices].T
    is_genuine = query_ids[:, None] == gallery_ids
    # Only cross-camera pairs count, without Market-1501's distractors, which show no person.
    is_counted = (query_cameras[:, None] != gallery_cameras) & np.isin(gallery_ids, query_ids)
    impostor_distances = distances[is_counted & ~is_genuine]
    genuine_distances = distances[is_counted & is_genuine]
    threshold = gallery.info().threshold
    oracle_threshold = np.quantile(impostor_distances, 0.01)
    return [
        raw_scores.cmc[0],
        adapted_scores.cmc[0],
        raw_scores.mAP,
        adapted_scores.mAP,
        np.mean(impostor_distances <= threshold),
        np.mean(genuine_distances <= threshold),
        np.mean(genuine_distances <= oracle_threshold),
        *_measure_match_decisions(gallery, split, sighting_by_sample),
    ]


def _measure_match_decisions(
    gallery: v2e.Gallery, split: Split, sighting_by_sample: dict[Sample, Sighting]
) -> list[float]:
    """Return the fractions of cross-camera searches that accept an impostor, and that accept the query's identity."""
    identity_by_sighting = {sighting.id: sample.identity for sample, sighting in sighting_by_sample.items()}
    cameras = {sample.camera for sample in split.gallery}
    decisions = []
    for query in split.query[:: max(1, len(split.query) // TARGET_SEARCH_COUNT)]:
        other_cameras = [str(camera) for camera in cameras - {query.camera}]
        hits = gallery.search(sighting_by_sample[query], 100, camera=other_cameras)
        # Identity 0 is Market-1501's label for distractors.
        accepted_identities = {identity_by_sighting[hit.id] for hit in hits if hit.same_person} - {0}
        decisions.append((bool(accepted_identities - {query.identity}), query.identity in accepted_identities))
    return np.mean(decisions, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("datasets", nargs="+", help="VIPeR, PRID, Market1501, or the directory of CUHK03's test images")
    args = parser.parse_args()
    model = CachedModel(v2e.load(args.weights))
    rows = []
    for dataset_name in args.datasets:
        split_metrics = []
        for split in load_splits(dataset_name):
            with tempfile.TemporaryDirectory() as work_directory:
                split_metrics.append(evaluate_split(model, split, Path(work_directory)))
        rows.append([dataset_name, *100 * np.mean(split_metrics, axis=0)])
    print(tabulate(rows, ["Percent", *PAIR_COLUMNS, *SEARCH_COLUMNS], floatfmt=".2f"))


if __name__ == "__main__":
    main()
