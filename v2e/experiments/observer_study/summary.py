"""Formats an observer study as the paper's Table IV, and plots it as its Figure 3."""

from pathlib import Path

from tabulate import tabulate

from v2e.experiments.observer_study.analysis import SIGNIFICANCE_LEVEL, StudyResult
from v2e.io.files import atomic_write


def format_study_table(study: StudyResult) -> str:
    rows = [
        [
            f"{row.number} {row.group}",
            *(f"{row.mean:.1f}", f"{row.chance_score:.2f}", f"{row.standard_error:.3f}"),
            "-" if row.t is None else f"{row.t:.3f}",
            "< 0.0001" if row.p < 1e-4 else f"{row.p:.4f}",
            "yes" if row.distinct else "no",
        ]
        for row in study.classes
    ]
    headers = ["Class", "Mean", "Chance", "Std. error", "t", "p", "Distinct"]
    table = tabulate(rows, headers, disable_numparse=True, colalign=["left", *["right"] * 5, "left"])
    sample_size = f"{study.answer_count} answers from {study.observer_count} observers"
    return f"{sample_size}. One-tailed t-tests at {SIGNIFICANCE_LEVEL}.\n\n{table}"


def plot_scores(study: StudyResult, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.2), layout="constrained")
    axes = figure.subplots()
    rows = study.classes
    for distinct, label, color in ((True, "Distinct", "#0072b2"), (False, "Not distinct", "#b8bcc2")):
        bars = [(x, row.mean, row.margin) for x, row in enumerate(rows) if row.distinct == distinct]
        if bars:
            positions, means, margins = zip(*bars)
            axes.bar(positions, means, 0.7, yerr=margins, capsize=3, color=color, label=label)
    positions = tuple(range(len(rows)))
    left_edges = [x - 0.42 for x in positions]
    right_edges = [x + 0.42 for x in positions]
    axes.hlines(
        [row.chance_score for row in rows], left_edges, right_edges, "#e69f00", linewidth=2.5, label="Random guess"
    )
    labels = [f"{row.number} {row.group.replace('_', ' ')}" for row in rows]
    axes.set_xticks(positions, labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set(ylabel="Mean score (95% interval)", ylim=(0, 105))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=150)
