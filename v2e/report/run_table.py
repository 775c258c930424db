"""A table that compares runs, as plain text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from v2e.errors import InvalidArgumentError, create_unknown_name_error
from v2e.io.files import write_text
from v2e.io.tables import escape_formula
from v2e.retrieval.bootstrap import Estimate
from v2e.utils.paths import PathLike

CellKey = tuple[str, str]  # (test set, metric name)
METRIC_NAMES = ("mAP", "Rank-1")
STYLE_BY_SUFFIX = {".txt": "simple", ".md": "github", ".tex": "latex_raw", ".csv": "csv"}
CSV_COLUMNS = (
    *("model", "test_set", "metric", "mean", "std", "paper", "difference", "seeds", "generated", "low", "high"),
    *("baseline", "gain", "gain_low", "gain_high", "marks"),
)
LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\^{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


class RunCell(NamedTuple):
    """One metric of one recipe on one test set, in percent."""

    score: Estimate
    seed_std: float | None  # the standard deviation between seeds
    gain: Estimate | None  # the paired difference from the baseline


class RunRow(NamedTuple):
    """One recipe, pooled over its seeds."""

    name: str
    seed_count: int
    flags: Sequence[str]  # notes that are shown after the name
    cells: Mapping[CellKey, RunCell]


@dataclass
class RunTable:
    """The scores of several recipes, with confidence intervals. `print` gives plain text.

    Attributes:
        test_sets: the names of the test sets to show.
        rows: one row for each recipe.
        baseline: the name of the row that the gains are relative to.
        is_synthetic: whether the scores were measured on synthetic data.
        title: the first sentence of the caption.
        published: the scores that a paper reports, by row name.
    """

    test_sets: Sequence[str]
    rows: list[RunRow]
    baseline: str | None = None
    is_synthetic: bool = False
    title: str = ""
    published: Mapping[str, Mapping[CellKey, float]] = field(default_factory=dict)

    @property
    def caption(self) -> str:
        sentences = [f"{self.title}." if self.title else "", "Percent, with 95% intervals over identities and seeds."]
        if any(row.seed_count == 1 for row in self.rows):
            sentences.append("With one seed, an interval leaves out how much training varies.")
        if self.baseline:
            sentences.append(f"Gains are paired differences from {self.baseline}; * marks an interval without 0.")
        if self._has_published_scores:
            sentences.append("In parentheses: the paper's figure, and the difference from it.")
        if self.is_synthetic:
            sentences.append("Measured on SYNTHETIC DATA, so not comparable with any paper.")
        return " ".join(filter(None, sentences))

    def render(self, style: str = "simple") -> str:
        """Return the caption and the table in a `tabulate` style: "simple", "github" or "latex_raw"."""
        escape = {"github": _escape_markdown, "latex_raw": _escape_latex}.get(style, str)
        header, *body = ([escape(cell) for cell in line] for line in self._build_lines())
        if style != "latex_raw":
            return f"{escape(self.caption)}\n\n{tabulate(body, header, style, disable_numparse=True)}\n"
        lines = [
            " & ".join(f"{{{cell}}}" if cell.startswith(("[", "*")) else cell for cell in line) + r" \\"
            for line in (header, *body)
        ]
        preamble = [
            r"\begin{table*}",
            rf"\caption{{{escape(self.caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        ]
        ruled_lines = [r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"]
        return "\n".join([*preamble, *ruled_lines, r"\end{tabular}", r"\end{table*}", ""])

    def to_csv(self) -> str:
        """Return one CSV record for each row, test set and metric."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, CSV_COLUMNS, lineterminator="\n")
        writer.writeheader()
        for row, test_set, metric in product(self.rows, self.test_sets, METRIC_NAMES):
            labels = {"model": row.name, "test_set": test_set, "metric": metric, "baseline": self.baseline or ""}
            numbers = self._get_csv_numbers(row, (test_set, metric))
            writer.writerow(
                {
                    **{column: escape_formula(label) for column, label in labels.items()},
                    **{column: f"{number:.2f}" for column, number in numbers.items() if number is not None},
                    "seeds": row.seed_count,
                    "generated": self.is_synthetic,
                    "marks": ", ".join(row.flags),
                }
            )
        return buffer.getvalue()

    def write(self, path: PathLike) -> None:
        """Write the table in the format of the file's suffix.

        Args:
            path: a file whose name ends in .md, .tex, .csv or .txt.

        Raises:
            InvalidArgumentError: if the suffix is another, or `path` is an existing queries.csv.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in STYLE_BY_SUFFIX:
            raise create_unknown_name_error("table file suffix", suffix, STYLE_BY_SUFFIX)
        if Path(path).name == "queries.csv" and Path(path).exists():
            raise InvalidArgumentError(f"{path} holds a run's per-query results. Choose another name.")
        write_text(path, self.to_csv() if suffix == ".csv" else self.render(STYLE_BY_SUFFIX[suffix]))

    def __str__(self) -> str:
        return self.render()

    @property
    def _has_published_scores(self) -> bool:
        return any(test_set in self.test_sets for scores in self.published.values() for test_set, _ in scores)

    def _build_lines(self) -> list[list[str]]:
        """Return the header and one line per test set and row, a layout in which four protocols fit a page's width."""
        metric_titles = (title for metric in METRIC_NAMES for title in (metric, f"{metric} gain"))
        header = ["Test set", "Model", "Seeds", *metric_titles]
        lines = [header]
        for test_set, row in product(self.test_sets, self.rows):
            name = f"{row.name} ({', '.join(row.flags)})" if row.flags else row.name
            cells = (text for metric in METRIC_NAMES for text in self._format_score_and_gain(row, (test_set, metric)))
            lines.append([test_set, name, str(row.seed_count), *cells])
        return [
            [cell for cell, title in zip(line, header) if self.baseline or not title.endswith("gain")] for line in lines
        ]

    def _format_score_and_gain(self, row: RunRow, key: CellKey) -> tuple[str, str]:
        cell = row.cells.get(key)
        paper_score = self.published.get(row.name, {}).get(key)
        if cell is None:
            return "not measured" if paper_score is None else f"not measured ({paper_score:.2f})", ""
        score = "{:.2f} [{:.1f}, {:.1f}]".format(*cell.score)
        if paper_score is not None:
            score += f" ({paper_score:.2f}, {cell.score.value - paper_score:+.2f})"
        if cell.gain is None:
            return score, "baseline"
        is_significant = cell.gain.low > 0 or cell.gain.high < 0
        return score, "{:+.2f} [{:+.1f}, {:+.1f}]".format(*cell.gain) + (" *" if is_significant else "")

    def _get_csv_numbers(self, row: RunRow, key: CellKey) -> dict[str, float | None]:
        cell = row.cells.get(key)
        paper_score = self.published.get(row.name, {}).get(key)
        if cell is None:
            return {"paper": paper_score}
        numbers = {**dict(zip(("mean", "low", "high"), cell.score)), "std": cell.seed_std, "paper": paper_score}
        numbers["difference"] = None if paper_score is None else cell.score.value - paper_score
        return numbers | dict(zip(("gain", "gain_low", "gain_high"), cell.gain or ()))


def _escape_markdown(text: str) -> str:
    # Brackets, and an asterisk that no text follows directly, are already literal.
    return re.sub(r"[\\|<>_`~&]|\*(?=\S)|(?<=\])\(", r"\\\g<0>", text.replace("\n", " "))


def _escape_latex(text: str) -> str:
    return re.sub(r"[\\~^<>|&%$#_{}]", lambda match: LATEX_ESCAPES.get(match[0], f"\\{match[0]}"), text)
