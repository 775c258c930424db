"""Accuracy against cost of a model with early exits, as a table and a figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from v2e.io.files import atomic_write, write_json

Curves = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]  # test set -> exit policy -> points
COST_LABEL = "Billion multiply-adds a query"
STYLE_BY_POLICY = {
    "anytime": {"color": "#e69f00", "marker": "s", "linestyle": "--"},
    "budgeted": {"color": "#0072b2", "marker": "."},
}


def format_exit_table(curves: Curves) -> str:
    rows = [
        [test_set, exit_number, point["cost"], point["mAP"], point["Rank-1"]]
        for test_set, points_by_policy in curves.items()
        for exit_number, point in enumerate(points_by_policy["anytime"], 1)
    ]
    return tabulate(rows, ["Test set", "Exit", COST_LABEL, "mAP", "Rank-1"], floatfmt=".2f")


def write_exit_curves(directory: Path, curves: Curves) -> None:
    """Write exits.json and exits.png into `directory`."""
    from matplotlib.figure import Figure

    write_json(directory / "exits.json", curves)
    figure = Figure((8, 3.2 * len(curves)), layout="constrained")
    for row, (test_set, points_by_policy) in zip(figure.subplots(len(curves), 2, squeeze=False), curves.items()):
        for axes, metric in zip(row, ("mAP", "Rank-1")):
            for policy, points in points_by_policy.items():
                if points:
                    costs = [point["cost"] for point in points]
                    scores = [point[metric] for point in points]
                    axes.plot(costs, scores, label=policy, **STYLE_BY_POLICY[policy])
            axes.set(xlabel=COST_LABEL, ylabel=f"{metric} (%)")
            axes.set_title(test_set, parse_math=False)
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False)
    with atomic_write(directory / "exits.png") as file:
        figure.savefig(file, format="png", dpi=150)
