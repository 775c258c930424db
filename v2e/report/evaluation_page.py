"""The page of an evaluation: its provenance, scores, curves, breakdowns and rank lists (the paper's Figure 10)."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from v2e.report.html import write_page
from v2e.report.tables import Results, build_breakdown_rows, build_explanation_rows, build_score_rows
from v2e.utils.paths import PathLike, redact_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CMC_RANK = 20
MAX_CURVE_POINTS = 300
# (color, marker, line style), with colors from the Okabe-Ito palette.
LINE_STYLES = (("#0072B2", "o", "-"), ("#E69F00", "s", "--"), ("#000000", "^", "-."), ("#56B4E9", "D", ":"))
TITLE_BY_TRAINING_METRIC = {
    "total_loss": "Loss",
    "cls_accuracy": "Training accuracy",
    "grad_norm": "Gradient norm",
    "lr": "Learning rate",
}


class RankList(NamedTuple):
    """A query's image path and its nearest gallery images."""

    query: str
    average_precision: float
    hits: list[tuple[int, str, bool]]  # (rank, path, whether it is a true match)


def write_evaluation_page(
    path: PathLike,
    results: Results,
    rank_lists: Mapping[str, Mapping[str, Sequence[RankList]]],
    training_log: Path | None,
) -> None:
    """Write the page. `rank_lists` has each test set's "Worst" and "Best" queries; `training_log` is JSON lines."""
    provenance = next(iter(results.values()))["about"]
    write_page(
        path,
        "evaluation.html",
        results={name: (redact_path(name), scores) for name, scores in results.items()},
        provenance=provenance,
        method=_format_method(provenance["method"]),
        is_synthetic=any(scores["about"]["generated_data"] for scores in results.values()),
        score_rows=build_score_rows(results),
        explanation_rows=build_explanation_rows(results),
        build_breakdown_rows=build_breakdown_rows,
        rank_lists=rank_lists,
        cmc_uri=_plot_cmc_curves(results),
        training_uri=training_log and _plot_training_curves(training_log),
    )


def _format_method(method: Mapping[str, Any]) -> str:
    phrases = [f"{method['metric']} distance"]
    if method["size"]:
        phrases.append("images of {} x {}".format(*method["size"]))
    for name, is_enabled in (
        ("flip test", method["flip"]),
        ("query expansion", bool(method["expansion"])),
        ("re-ranking", bool(method["reranking"])),
    ):
        if is_enabled is not None:
            phrases.append(name if is_enabled else f"no {name}")
    return ", ".join(phrases)


def _plot_cmc_curves(results: Results) -> str:
    """Return the figure as a data URI."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4))
    axes = figure.add_axes(
        (0.11, 0.14, 0.87, 0.83), xlabel="Rank", ylabel="Matching rate (%)", xticks=[1, 5, 10, 15, 20]
    )
    curves = [scores["CMC"][:MAX_CMC_RANK] for scores in results.values()]
    lines = [
        axes.plot(range(1, MAX_CMC_RANK + 1), curve, color=color, marker=marker, ls=line_style, ms=4)[0]
        for curve, (color, marker, line_style) in zip(curves, cycle(LINE_STYLES))
    ]
    for text in axes.legend(lines, list(map(redact_path, results)), loc="lower right", frameon=False).get_texts():
        text.set_parse_math(False)
    axes.set_ylim(max(0, 5 * (min(curve[0] for curve in curves) // 5) - 5), 100.5)
    return _encode_figure(figure)


def _plot_training_curves(log_path: Path) -> str | None:
    """Return the figure as a data URI, or None if the log has none of the metrics."""
    from matplotlib.figure import Figure

    points_by_metric = defaultdict(list)
    for line in log_path.read_bytes().splitlines():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a killed process leaves a truncated line
            record = json.loads(line)
            for metric in TITLE_BY_TRAINING_METRIC.keys() & record.keys():
                points_by_metric[metric].append((record["iteration"] + 1, float(record[metric])))
    metrics = [metric for metric in TITLE_BY_TRAINING_METRIC if points_by_metric[metric]]
    if not metrics:
        return None
    figure = Figure(figsize=(2.7 * len(metrics), 2.4))
    spacing = {"left": 0.22 / len(metrics), "right": 0.98, "bottom": 0.2, "top": 0.88, "wspace": 0.4}
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False, gridspec_kw=spacing)[0], metrics):
        curve = np.array(points_by_metric[metric])
        means = [chunk.mean(0) for chunk in np.array_split(curve, min(len(curve), MAX_CURVE_POINTS))]
        axes.plot(*zip(*means), color=LINE_STYLES[0][0], marker="o" if len(curve) == 1 else None)
        axes.set(title=TITLE_BY_TRAINING_METRIC[metric], xlabel="Step", xlim=0, ylim=0)
        axes.locator_params(nbins=4)
    return _encode_figure(figure)


def _encode_figure(figure: "Figure") -> str:
    """Apply the page's axes style, and return `figure` as an SVG data URI."""
    for axes in figure.axes:
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
