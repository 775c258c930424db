"""Summarizes attribute search results, together with the attribute paper's published scores."""

from statistics import fmean, stdev

from tabulate import tabulate

from v2e.description.ranking.metrics import CMC_RANKS
from v2e.experiments.attribute_search.observers import SEVERITIES
from v2e.experiments.attribute_search.tables import (
    EXPERT_ALL,
    EXPERT_DISTINCT,
    OBSERVERS_DISTINCT,
    BenchmarkResults,
    format_simulated_condition,
)

CMC_METRICS = [f"Rank-{rank}" for rank in CMC_RANKS]
# Quoted from Tables III and V: Rank-1, 5, 10 and 25.
PUBLISHED_CMC = {
    "viper": {
        ("Layne et al.", ""): (6.0, 17.1, 26.0, 48.1),
        ("DAP", ""): (7.0, 25.6, 34.5, 56.7),
        ("ESZSL", ""): (8.9, 27.2, 41.5, 61.1),
        ("EXEM", ""): (7.9, 31.3, 43.0, 62.0),
        ("DAP", EXPERT_ALL): (28.0, 68.0, 86.0, 96.0),
        ("DAP", EXPERT_DISTINCT): (28.0, 72.0, 88.0, 94.0),
        ("DAP", OBSERVERS_DISTINCT): (22.0, 44.0, 72.0, 88.0),
        ("ESZSL", EXPERT_ALL): (28.0, 66.0, 90.0, 100.0),
        ("ESZSL", EXPERT_DISTINCT): (30.0, 76.0, 90.0, 100.0),
        ("ESZSL", OBSERVERS_DISTINCT): (22.0, 56.0, 80.0, 100.0),
        ("EXEM", EXPERT_ALL): (32.0, 60.0, 78.0, 98.0),
        ("EXEM", EXPERT_DISTINCT): (22.0, 66.0, 76.0, 96.0),
        ("EXEM", OBSERVERS_DISTINCT): (22.0, 60.0, 76.0, 96.0),
    },
    "prid": {
        ("Layne et al.", ""): (8.0, 29.0, 47.0, 73.0),
        ("DAP", ""): (12.0, 38.0, 50.0, 78.0),
        ("ESZSL", ""): (14.0, 48.0, 55.0, 76.0),
        ("EXEM", ""): (12.0, 32.0, 47.0, 72.0),
    },
}


def summarize_results(results: BenchmarkResults) -> dict[str, dict[str, float]]:
    """Return each row's mean metrics and, with several splits, their standard deviations, such as "Rank-1 std"."""
    rows = {}
    for (ranker_name, condition), splits in results.items():
        values_by_metric = {metric: [split[metric] for split in splits] for metric in splits[0]}
        means = {metric: fmean(values) for metric, values in values_by_metric.items()}
        deviations = {f"{metric} std": stdev(values) for metric, values in values_by_metric.items() if len(values) > 1}
        rows[f"{ranker_name} ({condition})" if condition else ranker_name] = means | deviations
    return rows


def format_results_table(results: BenchmarkResults, benchmark_name: str) -> str:
    published = PUBLISHED_CMC.get(benchmark_name, {})
    conditions = {condition for _, condition in results}
    metrics = CMC_METRICS if published else [*CMC_METRICS[:3], "mAP"]
    published_only_keys = [key for key in published if key[1] in conditions and key not in results]
    rows = []
    for ranker_name, condition in [*published_only_keys, *results]:
        splits = results.get((ranker_name, condition), [])
        simulates_survey = condition == format_simulated_condition(SEVERITIES[-1])
        published_key = (ranker_name, OBSERVERS_DISTINCT if simulates_survey else condition)
        published_scores = published.get(published_key, [None] * len(metrics))
        cells = [
            _format_cell([split[metric] for split in splits], published_score)
            for metric, published_score in zip(metrics, published_scores)
        ]
        rows.append([ranker_name, condition, *cells])
    split_count = len(next(iter(results.values())))
    caption = f"Percent, mean +/- standard deviation over {split_count} splits" if split_count > 1 else "Percent"
    caption += " (the paper's score)." if published else "."
    if format_simulated_condition(SEVERITIES[0]) in conditions:
        caption += (
            "\nObservers are SIMULATED: x1 has the error rates of the paper's Table IV, x1.9 of its second survey."
        )
        if ("DAP", OBSERVERS_DISTINCT) in published:
            caption += " The paper's scores in the x1.9 rows are from that survey's real observers."
    headers = ["Ranker", "Descriptions", *metrics]
    if not any(conditions):
        for row in (headers, *rows):
            del row[1]
    return f"{caption}\n\n{tabulate(rows, headers, disable_numparse=True)}"


def _format_cell(values: list[float], published_score: float | None) -> str:
    parts = []
    if values:
        parts.append(f"{fmean(values):.1f}")
    if len(values) > 1:
        parts.append(f"+/- {stdev(values):.1f}")
    if published_score is not None:
        parts.append(f"({published_score:.1f})")
    return " ".join(parts)
