"""Comparison of runs: pools the seeds of each recipe, and estimates each recipe's paired difference from a baseline."""

import csv
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any

import numpy as np

from v2e.errors import (
    DatasetError,
    FileFormatError,
    InvalidArgumentError,
    NotFoundError,
    V2EError,
    format_truncated_list,
)
from v2e.evaluation.result_files import FORMAT_VERSION, QUERIES_FILE, RESULTS_FILE
from v2e.io.format_version import validate_format_version
from v2e.io.tables import escape_formula
from v2e.report.run_table import METRIC_NAMES, RunCell, RunRow, RunTable
from v2e.retrieval.bootstrap import Estimate, estimate_paired_difference, estimate_pooled_mean
from v2e.utils.paths import PathLike, read_text, redact_path

SEED_SUFFIX_PATTERN = re.compile(r"[/_. -]*((?<![a-z])(seed|run|s))?[_=-]?[0-9]+$")


@dataclass(frozen=True)
class QueryScores:
    """The per-query scores of one run on one test set.

    Attributes:
        test_set_name: the name of the test set.
        identities: int [Q], the identity index of each query.
        values_by_metric: float [Q] for each of METRIC_NAMES. NaN for a query without a match.
    """

    test_set_name: str
    identities: np.ndarray
    values_by_metric: dict[str, np.ndarray]


@dataclass(frozen=True)
class RunResults:
    """The evaluation results in one output directory.

    Attributes:
        directory: the directory of results.json.
        metadata: the "about" entry of results.json: weights, seed, recipe and method.
        scores_by_digest: the scores on each test set, by the digest of its data.
    """

    directory: Path
    metadata: dict[str, Any]
    scores_by_digest: dict[str, QueryScores]


def compare_runs(folders: Sequence[PathLike], baseline: PathLike | None = None) -> RunTable:
    """Build a table of runs. Runs that differ only in their seed share a row.

    Args:
        folders: directories that contain a results.json, or that contain such directories.
        baseline: the directory of one run, or of several seeds of one recipe. Every other row gets its paired
            difference from it.

    Returns:
        The table, with mAP and Rank-1 and their 95% confidence intervals on each test set.

    Raises:
        NotFoundError: a directory contains no results.json.
        FileFormatError: the results of a run are corrupt, or lack per-query scores.
        DatasetError: the runs were evaluated on different data.
        InvalidArgumentError: `baseline` contains runs of several recipes.

    Example:
        table = compare_runs(["logs/mine", "logs/v2e"], baseline="logs/v2e")
        table.write("table.tex")
    """
    baseline_directories = [] if baseline is None else _find_run_directories(baseline)
    listed_directories = [directory for root in folders for directory in _find_run_directories(root)]
    resolved_listed = {directory.resolve() for directory in listed_directories}
    unlisted_baselines = [directory for directory in baseline_directories if directory.resolve() not in resolved_listed]
    unique_directories: dict[Path, Path] = {}
    for directory in (*unlisted_baselines, *listed_directories):
        unique_directories.setdefault(directory.resolve(), directory)

    run_groups = _group_by_recipe([read_run_results(directory) for directory in unique_directories.values()])
    row_names = _derive_row_names(run_groups)
    resolved_baselines = {directory.resolve() for directory in baseline_directories}
    baseline_names = [
        name
        for name, runs in zip(row_names, run_groups)
        if any(run.directory.resolve() in resolved_baselines for run in runs)
    ]
    if len(baseline_names) > 1:
        raise InvalidArgumentError(
            f"`baseline` {baseline} contains several recipes: {format_truncated_list(baseline_names)}. "
            "Pass the directory of one."
        )
    return build_run_table(dict(zip(row_names, run_groups)), baseline_names[0] if baseline_names else None)


def build_run_table(runs_by_name: Mapping[str, Sequence[RunResults]], baseline_name: str | None = None) -> RunTable:
    """Return a table with one row for each entry of `runs_by_name`. A row without runs is shown as not measured."""
    all_runs = [run for runs in runs_by_name.values() for run in runs]
    _validate_same_test_data(all_runs)
    scores_by_digest = all_runs[0].scores_by_digest if all_runs else {}
    column_by_digest = {digest: redact_path(scores.test_set_name) for digest, scores in scores_by_digest.items()}
    baseline_runs = runs_by_name[baseline_name] if baseline_name else ()
    rows = []
    for name, runs in runs_by_name.items():
        cells = {
            (column, metric): _compute_cell(runs, () if name == baseline_name else baseline_runs, digest, metric)
            for digest, column in column_by_digest.items()
            for metric in METRIC_NAMES
            if runs
        }
        rows.append(RunRow(name, len(runs), _get_method_flags(runs[0]) if runs else [], cells))
    is_synthetic = any(run.metadata["generated_data"] for run in all_runs)
    return RunTable(list(column_by_digest.values()), rows, baseline_name if baseline_runs else None, is_synthetic)


def read_run_results(directory: Path) -> RunResults:
    """Read results.json and queries.csv in `directory`, and verify that they agree."""
    results_path = directory / RESULTS_FILE
    queries_path = directory / QUERIES_FILE
    try:
        results = json.loads(read_text(results_path))
        if not results or not all("about" in metrics for metrics in results.values()):
            raise FileFormatError(
                f"{results_path} has no per-query results to compare. Write them with: "
                f"v2e evaluate --weights {directory / 'model_final.pth'} --output {directory}"
            )
        rows_by_test_set = defaultdict(list)
        for row in csv.DictReader(io.StringIO(read_text(queries_path))):
            rows_by_test_set[row["test_set"]].append(row)
        scores_by_digest = {}
        for name, metrics in results.items():
            metadata = metrics["about"]
            validate_format_version(metadata["format_version"], FORMAT_VERSION, "results", results_path)
            rows = rows_by_test_set[escape_formula(redact_path(name))]
            scores = _parse_query_scores(name, rows[: metrics["queries"]])
            scores_by_digest[metadata["data"]] = scores
            del rows[: metrics["queries"]]  # two custom test sets may have the same redacted name
            for metric in METRIC_NAMES:
                if not np.isclose(100 * np.nanmean(scores.values_by_metric[metric]), metrics[metric], atol=1e-4):
                    raise FileFormatError(f"{queries_path} does not match {results_path}. Evaluate that run again.")
        return RunResults(directory, metadata, scores_by_digest)
    except V2EError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise FileFormatError(f"The results in {directory} are corrupt ({error!r}). Evaluate that run again.") from None


def _parse_query_scores(test_set_name: str, rows: Sequence[Mapping[str, str]]) -> QueryScores:
    average_precisions = np.array([float(row["average_precision"] or "nan") for row in rows])
    ranks = np.array([float(row["first_match_rank"] or "nan") for row in rows])
    if np.isnan(average_precisions).all():
        raise ValueError(f"no query of {test_set_name} has a score")
    identities = np.unique([row["identity"] for row in rows], return_inverse=True)[1]
    values_by_metric = {"mAP": average_precisions, "Rank-1": np.where(np.isnan(ranks), np.nan, ranks == 1)}
    return QueryScores(test_set_name, identities, values_by_metric)


def _find_run_directories(path: PathLike) -> list[Path]:
    """Return the directories at or below `path` that contain a results.json, except those inside another run."""
    root = Path(path).expanduser()
    if root.name == RESULTS_FILE:
        root = root.parent
    if (root / RESULTS_FILE).is_file():
        return [root]
    directories = sorted(results_path.parent for results_path in root.rglob(RESULTS_FILE))
    if not directories:
        raise NotFoundError(
            f"{root} contains no {RESULTS_FILE}. Pass the output directory of a finished run, or of `v2e evaluate`."
        )
    return [directory for directory in directories if not set(directory.parents) & set(directories)]


def _group_by_recipe(runs: Sequence[RunResults]) -> list[list[RunResults]]:
    groups: list[list[RunResults]] = []
    for run in runs:
        for group in groups:
            if all(_differ_only_in_seed(run.metadata, member.metadata) for member in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _differ_only_in_seed(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    has_same_settings = all(first[key] == second[key] for key in ("recipe", "method"))
    return has_same_settings and first["recipe"] is not None and first["seed"] != second["seed"]


def _derive_row_names(run_groups: Sequence[Sequence[RunResults]]) -> list[str]:
    """Name each group by the part of its directory paths that distinguishes it from the other groups."""
    absolute_groups = [[os.path.abspath(run.directory) for run in runs] for runs in run_groups]
    root = os.path.commonpath([os.path.dirname(path) for paths in absolute_groups for path in paths])
    relative_groups = [[Path(os.path.relpath(path, root)).as_posix() for path in paths] for paths in absolute_groups]
    names = [
        paths[0] if len(paths) == 1 else _find_common_name(paths) or os.path.basename(root) for paths in relative_groups
    ]
    return [name if names.count(name) == 1 else " + ".join(paths) for name, paths in zip(names, relative_groups)]


def _find_common_name(paths: Sequence[str]) -> str:
    """Return "mine" for mine/seed0 and mine/seed1, and for mine_s0 and mine_s1."""
    stems = {SEED_SUFFIX_PATTERN.sub("", path) for path in paths}
    return stems.pop() if len(stems) == 1 else os.path.commonpath(paths) or " + ".join(paths)


def _validate_same_test_data(runs: Sequence[RunResults]) -> None:
    for run in runs[1:]:
        if run.scores_by_digest.keys() != runs[0].scores_by_digest.keys():
            raise DatasetError(
                f"{runs[0].directory} and {run.directory} were evaluated on different data: "
                f"{_format_test_sets(runs[0])}, versus {_format_test_sets(run)}. "
                "Evaluate both on the same data with `v2e evaluate --dataset NAME --output DIR`."
            )


def _format_test_sets(run: RunResults) -> str:
    return format_truncated_list(
        f"{redact_path(scores.test_set_name)} ({digest[:6]})" for digest, scores in run.scores_by_digest.items()
    )


def _compute_cell(runs: Sequence[RunResults], baseline_runs: Sequence[RunResults], digest: str, metric: str) -> RunCell:
    identities = runs[0].scores_by_digest[digest].identities
    values = _stack_values(runs, digest, metric)
    score = _convert_to_percent(estimate_pooled_mean(values, identities))
    seed_std = stdev((100 * np.nanmean(values, 1)).tolist()) if len(runs) > 1 else None
    gain = None
    if baseline_runs:
        baseline_values = _stack_values(baseline_runs, digest, metric)
        gain = _convert_to_percent(estimate_paired_difference(values, baseline_values, identities))
    return RunCell(score, seed_std, gain)


def _stack_values(runs: Sequence[RunResults], digest: str, metric: str) -> np.ndarray:
    """Return the per-query values of `metric` as float [seeds, Q]."""
    return np.stack([run.scores_by_digest[digest].values_by_metric[metric] for run in runs])


def _convert_to_percent(estimate: Estimate) -> Estimate:
    return Estimate(*(100 * value for value in estimate))


def _get_method_flags(run: RunResults) -> list[str]:
    """Return the test-time options that the table shows beside the row name."""
    method = run.metadata["method"]
    is_enabled_by_flag = {
        "flip": method["flip"],
        "flip unknown": method["flip"] is None,
        "query expansion": method["expansion"],
        "re-ranked": method["reranking"],
        "Euclidean": method["metric"] == "euclidean",
    }
    return [flag for flag, is_enabled in is_enabled_by_flag.items() if is_enabled]
