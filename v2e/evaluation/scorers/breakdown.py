"""Retrieval metrics by image metadata. Each breakdown assigns every pair of a query and a true match to a group."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from v2e.data.datasets import TestSet
from v2e.data.datasets.build import VALIDATION_SET_NAME
from v2e.evaluation.scorers.base import Retrieval, Scorer, compute_query_metrics, estimate_percentages
from v2e.io.images import get_image_size
from v2e.retrieval.bootstrap import IdentityMean
from v2e.retrieval.metrics import Ranking

HEIGHT_BIN_EDGES = (32, 64, 96, 128, 192, 256, 384)
MAX_GROUP_COUNT = 200  # CARGO has 156 camera pairs
MAX_DISTINCT_NUMBERS = 12  # a numeric column with more distinct values is binned at its quartiles
MISSING_GROUP = "not stated"
OTHER_GROUP = "other"
NUMBER_PATTERN = re.compile(r"[+-]?\d{1,15}([.,]\d{1,15})?", re.ASCII)


class Grouping(NamedTuple):
    names: list[str]  # in display order
    group_indices: np.ndarray  # indices into `names`: [Q, 1] per query, or [Q, n] per true match


class BreakdownScorer(Scorer):
    """Adds mAP and Rank-1 by metadata column, camera pair and crop height. Omits a breakdown with one group."""

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        tables = {title: _score_groups(grouping, retrieval) for title, grouping in _iterate_groupings(retrieval)}
        return {"breakdowns": {title: table for title, table in tables.items() if len(table) > 1}}


def _score_groups(grouping: Grouping, retrieval: Retrieval) -> dict[str, dict[str, Any]]:
    """Return the metrics by group name. All negatives stay in the ranking; matches in other groups are ignored."""
    ranking = retrieval.ranking
    group_indices = np.where(ranking.columns >= 0, grouping.group_indices, -1)
    metrics_by_group = {}
    for group_index, name in enumerate(grouping.names):
        match_mask = group_indices == group_index
        rows = np.flatnonzero(match_mask.any(1))
        if len(rows) == 0:
            continue
        scores = Ranking(ranking.columns[rows], ranking.negatives_ahead[rows]).compute_scores(match_mask[rows])
        values = compute_query_metrics(scores)
        identities = retrieval.query_identities[rows]
        means = {metric: IdentityMean.from_values(values[metric], identities) for metric in ("mAP", "Rank-1")}
        metrics_by_group[name] = {
            "queries": len(rows),
            "identities": means["mAP"].identity_count,
            **estimate_percentages(means),
        }
    return metrics_by_group


def _iterate_groupings(retrieval: Retrieval) -> Iterator[tuple[str, Grouping]]:
    test_set = retrieval.test_set
    reader = test_set.reader
    query_metadata = [{} if reader is None else reader.get_image_metadata(sample.path) for sample in test_set.query]
    for column in dict.fromkeys(column for metadata in query_metadata for column in metadata):
        values = [metadata.get(column, MISSING_GROUP) for metadata in query_metadata]
        grouping = _group_by_value(values, retrieval.query_identities)
        if grouping is not None:
            yield column, grouping
    grouping = _group_by_camera_pair(test_set, retrieval.ranking)
    if grouping is not None:
        yield "camera pair", grouping
    heights = np.array([get_image_size(sample.path)[1] for sample in test_set.query])
    yield "crop height", _group_by_range(np.where(heights > 0, heights, np.nan), HEIGHT_BIN_EDGES, " px")


def _group_by_value(values: list[str], identities: np.ndarray) -> Grouping | None:
    distinct_values = set(values) - {MISSING_GROUP}
    if len(distinct_values) > MAX_DISTINCT_NUMBERS and all(map(NUMBER_PATTERN.fullmatch, distinct_values)):
        numbers = np.array([np.nan if value == MISSING_GROUP else float(value.replace(",", ".")) for value in values])
        quartiles = np.nanquantile(numbers, (0.25, 0.5, 0.75), method="higher")
        return _group_by_range(numbers, np.unique(quartiles).tolist())
    identities_by_value = defaultdict(set)
    for value, identity in zip(values, identities.tolist()):
        identities_by_value[value].add(identity)
    # A value that only one identity has, such as a person's name, says nothing about the model and must be redacted.
    redacted_values = [value if len(identities_by_value[value]) > 1 else OTHER_GROUP for value in values]
    names = sorted(
        set(redacted_values), key=lambda name: (name in (OTHER_GROUP, MISSING_GROUP), _get_natural_sort_key(name))
    )
    if len(names) > MAX_GROUP_COUNT:
        return None
    index_by_name = {name: index for index, name in enumerate(names)}
    return Grouping(names, np.array([[index_by_name[value]] for value in redacted_values]))


def _group_by_range(numbers: np.ndarray, bin_edges: Sequence[float], unit: str = "") -> Grouping:
    inner_names = (f"{low:.10g} to under {high:.10g}{unit}" for low, high in pairwise(bin_edges))
    names = [f"under {bin_edges[0]:.10g}{unit}", *inner_names, f"{bin_edges[-1]:.10g}{unit} and over", MISSING_GROUP]
    group_indices = np.where(np.isnan(numbers), len(names) - 1, np.digitize(numbers, bin_edges))
    return Grouping(names, group_indices[:, None])


def _group_by_camera_pair(test_set: TestSet, ranking: Ranking) -> Grouping | None:
    if any(sample.camera == sample.path for sample in test_set.samples):  # the path marks an unknown camera
        return None
    cameras = sorted(
        {sample.camera for sample in test_set.samples}, key=lambda camera: _get_natural_sort_key(str(camera))
    )
    camera_count = len(cameras)
    index_by_camera = {camera: index for index, camera in enumerate(cameras)}
    query_cameras = np.array([index_by_camera[sample.camera] for sample in test_set.query])
    gallery_cameras = np.array([index_by_camera[sample.camera] for sample in test_set.gallery])
    pair_ids = query_cameras[:, None] * camera_count + gallery_cameras[ranking.columns]
    distinct_pair_ids = np.unique(pair_ids[ranking.columns >= 0])
    if len(distinct_pair_ids) > MAX_GROUP_COUNT:
        return None
    camera_names = [get_camera_name(test_set, camera) for camera in cameras]
    names = [
        f"{camera_names[pair_id // camera_count]} to {camera_names[pair_id % camera_count]}"
        for pair_id in distinct_pair_ids.tolist()
    ]
    return Grouping(names, np.searchsorted(distinct_pair_ids, pair_ids))


def get_camera_name(test_set: TestSet, camera: int | str) -> str:
    """Return the display name of a camera label in `test_set`."""
    reader = test_set.reader
    label = str(camera)
    if reader is None:
        return label
    if test_set.name == VALIDATION_SET_NAME:  # its samples have the prefixed labels of the training set
        label = reader.strip_training_prefix(label.partition("/")[2])
    return reader.get_camera_name(label)


def _get_natural_sort_key(text: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", text)]
