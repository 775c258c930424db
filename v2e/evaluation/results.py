"""The result of an evaluation, and its files: results.json, queries.csv and report.html."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from v2e.evaluation.provenance import Provenance
from v2e.evaluation.result_files import FORMAT_VERSION, QUERIES_FILE, REPORT_FILE, RESULTS_FILE
from v2e.evaluation.scorers.base import Retrieval, Scorer
from v2e.evaluation.scorers.breakdown import get_camera_name
from v2e.io.files import write_json, write_text
from v2e.io.tables import escape_formula
from v2e.report.evaluation_page import RankList, write_evaluation_page
from v2e.report.tables import format_results
from v2e.retrieval.top_k import find_top_k
from v2e.utils.paths import redact_path

QUERY_COLUMNS = (
    "test_set",
    "path",
    "identity",
    "camera",
    "average_precision",
    "first_match_rank",
    "inverse_negative_penalty",
)
BEST_QUERY_COUNT = 3
WORST_QUERY_COUNT = 30
RANK_LIST_LENGTH = 10

# The metrics by test set name, as in results.json.
Results = dict[str, dict[str, Any]]


@dataclass
class Evaluation:
    """The metrics of one evaluation, and what is needed to write its report.

    Attributes:
        results: the metrics by test set name.
        retrievals: the ranking of each test set. Empty if a custom evaluator computed `results`.
        scorers: the scorers that computed `results`.
    """

    results: Results
    retrievals: Sequence[Retrieval] = ()
    scorers: Sequence[Scorer] = ()

    def add_provenance(self, provenance: Provenance) -> None:
        """Add the "about" entry to each test set's results: the weights, the data and the method."""
        for retrieval in self.retrievals:
            test_set = retrieval.test_set
            self.results[test_set.name]["about"] = {
                "format_version": FORMAT_VERSION,
                **provenance.to_dict(),
                "data": test_set.digest,
                "generated_data": test_set.is_synthetic,
                "method": retrieval.method.to_dict(),
            }

    def write_files(self, directory: Path, metrics_path: Path | None = None) -> None:
        """Write the result files. The report plots the training curves in `metrics_path`, a metrics.json."""
        if self.retrievals:
            write_text(directory / QUERIES_FILE, self._format_queries_csv())
            rank_lists = {retrieval.test_set.name: _select_rank_lists(retrieval) for retrieval in self.retrievals}
            write_evaluation_page(directory / REPORT_FILE, self.results, rank_lists, metrics_path)
        for scorer in self.scorers:
            scorer.write(directory)
        redacted_results = {self._redact_names()[name]: metrics for name, metrics in self.results.items()}
        write_json(directory / RESULTS_FILE, redacted_results)  # last: if it exists, the other files are complete

    def __str__(self) -> str:
        return format_results(self.results, any(retrieval.test_set.is_synthetic for retrieval in self.retrievals))

    def _redact_names(self) -> dict[str, str]:
        """Return each test set's name in the files: without directories, and numbered if it would be a duplicate."""
        redacted_names: dict[str, str] = {}
        for name in self.results:
            base_name = redact_path(str(name))
            candidates = chain([base_name], (f"{base_name} ({number})" for number in count(2)))
            redacted_names[name] = next(key for key in candidates if key not in redacted_names.values())
        return redacted_names

    def _format_queries_csv(self) -> str:
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(QUERY_COLUMNS)
        for retrieval in self.retrievals:
            writer.writerows(_iterate_query_rows(retrieval, self._redact_names()[retrieval.test_set.name]))
        return buffer.getvalue()


def _iterate_query_rows(retrieval: Retrieval, test_set_name: str) -> Iterator[list[object]]:
    """Yield the values of QUERY_COLUMNS for each query. A query without a match has empty scores."""
    test_set = retrieval.test_set
    scores = retrieval.scores
    image_directories = {os.path.dirname(sample.path) for sample in test_set.samples}
    root = os.path.commonpath([os.path.abspath(directory) for directory in image_directories])
    query_scores = zip(
        scores.average_precision.tolist(),
        scores.first_match_rank.tolist(),
        scores.inverse_negative_penalty.tolist(),
    )
    for (path, identity, camera), (precision, rank, penalty) in zip(test_set.query, query_scores):
        camera_name = "" if camera == path else get_camera_name(test_set, camera)  # the path marks an unknown camera
        relative_path = Path(os.path.relpath(path, root)).as_posix()
        labels = (test_set_name, relative_path, str(identity), camera_name)
        yield [*map(escape_formula, labels), *((precision, rank, penalty) if rank else ("", "", ""))]


def _select_rank_lists(retrieval: Retrieval) -> dict[str, list[RankList]]:
    """Return the rank lists of the queries with the lowest and the highest average precision."""
    scores = retrieval.scores
    matched_query_count = len(retrieval.test_set.query) - scores.queries_without_match
    ascending_queries = np.argsort(scores.average_precision)[:matched_query_count]  # NaN sorts last
    return {
        "Worst": _build_rank_lists(retrieval, ascending_queries[:WORST_QUERY_COUNT]),
        "Best": _build_rank_lists(retrieval, ascending_queries[::-1][:BEST_QUERY_COUNT]),
    }


def _build_rank_lists(retrieval: Retrieval, query_indices: np.ndarray) -> list[RankList]:
    """Return the top hits of each query, followed by its first true match if that is not among them."""
    test_set = retrieval.test_set
    scores = retrieval.scores
    similarity_rows = chain.from_iterable(retrieval.similarities(query_indices))
    rank_lists = []
    for query_index, similarities in zip(query_indices.tolist(), similarity_rows):
        match_columns, ignored_columns = retrieval.ground_truth.get_identity_columns(query_index)
        similarities[ignored_columns] = -np.inf
        hit_count = min(RANK_LIST_LENGTH, len(similarities) - len(ignored_columns))
        columns = find_top_k(similarities[None], hit_count)[1][0].tolist()
        hits = [
            (rank, test_set.gallery[column].path, column in match_columns) for rank, column in enumerate(columns, 1)
        ]
        if not any(is_match for *_, is_match in hits):
            first_match = test_set.gallery[retrieval.ranking.columns[query_index, 0]]
            hits.append((int(scores.first_match_rank[query_index]), first_match.path, True))
        rank_lists.append(RankList(test_set.query[query_index].path, scores.average_precision[query_index], hits))
    return rank_lists
