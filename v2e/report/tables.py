"""Evaluation results as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from v2e.utils.paths import redact_path

Results = Mapping[str, Mapping[str, Any]]  # test set -> its entry in results.json
Rows = list[list[str]]  # the first is the header
EXPLANATION_METRICS = (
    "X-mAP_e",
    "X-mAP_c",
    "ADRE",
    "Differing share",
    "Upper attention",
    "Lower attention",
    "Follows a shift",
    "Follows a mirror",
)
COUNT_KEYS = ("queries", "queries without a match", "identities")
MAX_TERMINAL_GROUPS = 8


def build_score_rows(results: Results) -> Rows:
    """Return one row per test set, with every metric but those of the explanations."""
    keys = (key for scores in results.values() for key, value in scores.items() if isinstance(value, (int, float)))
    metrics = [key for key in dict.fromkeys(keys) if key not in COUNT_KEYS and not key.startswith(EXPLANATION_METRICS)]
    body = (
        [redact_path(test_set), *(_format_score(scores, metric) for metric in metrics)]
        for test_set, scores in results.items()
    )
    return [["Test set", *metrics], *body]


def build_explanation_rows(results: Results) -> Rows:
    """Return one row per test set and explanation metric that it has, with the two baselines."""
    rows = [["Test set", "Score", "The model", "Blind", "Random"]]
    for test_set, scores in results.items():
        for metric in EXPLANATION_METRICS:
            if metric in scores:
                cells = (_format_score(scores, metric + suffix) for suffix in ("", " blind", " random"))
                rows.append([redact_path(test_set), metric, *cells])
    return rows


def build_breakdown_rows(title: str, groups: Mapping[str, Mapping[str, Any]]) -> Rows:
    body = (
        [
            name,
            str(scores["queries"]),
            str(scores["identities"]),
            _format_score(scores, "mAP"),
            _format_score(scores, "Rank-1"),
        ]
        for name, scores in groups.items()
    )
    return [[title, "Queries", "Identities", "mAP", "Rank-1"], *body]


def format_results(results: Results, is_synthetic: bool = False) -> str:
    """Return the breakdowns, the explanation metrics and the main scores as text for a terminal."""
    if not results:
        return "There is no test set, so the model was not scored. DATASETS.TESTS names one."
    lines = []
    for test_set, scores in results.items():
        for title, groups in scores.get("breakdowns", {}).items():
            lines += [f"{redact_path(test_set)}, {_format_breakdown(title, groups)}", ""]
    explanation_rows = build_explanation_rows(results)
    if len(explanation_rows) > 1:
        lines += [
            "Explanations of the whole-body distance, beside baselines that see no image:",
            _format_table(explanation_rows, label_column_count=2),
            "",
        ]
    has_intervals = any("mAP interval" in scores for scores in results.values())
    heading = "Results in percent, with 95% intervals over identities" if has_intervals else "Results"
    lines += [
        heading + (", on SYNTHETIC DATA (not a benchmark):" if is_synthetic else ":"),
        _format_table(build_score_rows(results)),
    ]
    for test_set, scores in results.items():
        unmatched_count = scores.get("queries without a match")
        if unmatched_count:
            lines.append(
                f"{test_set}: {unmatched_count} of {scores['queries']} queries have no match in the gallery "
                "and are left out."
            )
    return "\n".join(lines)


def _format_score(scores: Mapping[str, Any], metric: str) -> str:
    """Return the score with its confidence interval, if it has one, or "-" if it is missing."""
    if metric not in scores:
        return "-"
    interval = scores.get(f"{metric} interval")
    return f"{scores[metric]:.2f}" + ("" if interval is None else " [{:.1f}, {:.1f}]".format(*interval))


def _format_breakdown(title: str, groups: Mapping[str, Mapping[str, Any]]) -> str:
    if len(groups) <= MAX_TERMINAL_GROUPS:
        return f"by {title}:\n{_format_table(build_breakdown_rows('', groups))}"
    ascending_names = sorted(groups, key=lambda name: groups[name]["mAP"])
    half_count = MAX_TERMINAL_GROUPS // 2
    extreme_groups = {name: groups[name] for name in (*ascending_names[:half_count], *ascending_names[-half_count:])}
    table = _format_table(build_breakdown_rows("", extreme_groups))
    return f"by {title} (the {half_count} worst and best of {len(groups)}):\n{table}"


def _format_table(rows: Sequence[Sequence[str]], label_column_count: int = 1) -> str:
    alignments = ["left"] * label_column_count + ["right"] * (len(rows[0]) - label_column_count)
    return tabulate(rows, "firstrow", disable_numparse=True, colalign=alignments)
