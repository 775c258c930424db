"""The result of comparing two images."""

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from v2e.inference.attribute_differences import AttributeDifference, summarize_differences
from v2e.io.images import ImageLike
from v2e.structures.threshold import MatchThreshold
from v2e.utils.paths import PathLike

MAX_CHART_GROUPS = 6
BAR_WIDTH = 24  # characters
IN_MEMORY_IMAGE_NAME = "picture"  # a value of "query" in the JSON of a search


def compute_cosine_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 - cosine of two unit vectors, in a form that avoids catastrophic cancellation."""
    return float(np.square(first - second).sum() / 2)


def get_image_name(image: ImageLike) -> str:
    """Return the path of `image`, or a placeholder if it is not a file."""
    return os.fspath(image) if isinstance(image, (str, os.PathLike)) else IN_MEMORY_IMAGE_NAME


@dataclass
class ComparedImage:
    """One of the two images of a comparison.

    Attributes:
        source: the image as the caller passed it.
        rgb_image: the decoded image.
        embedding: the model's raw embedding [D].
        head_box: left, top, right and bottom as fractions of the image, if the model locates the head.
        attention: the map [h, w] of each attribute group, if the model has them.
    """

    source: ImageLike
    rgb_image: Image.Image
    embedding: np.ndarray
    head_box: list[float] | None = None
    attention: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The path of the image, or a placeholder if it is not a file."""
        return get_image_name(self.source)


@dataclass
class Comparison:
    """The distance between two images, the match decision, and its explanation. `print` gives a text report.

    The explanation needs a checkpoint with stream 3. With other models, its fields are empty or None.

    Attributes:
        distance: the cosine distance of the two embeddings, from 0 to 2.
        match_threshold: the threshold of the model or the gallery, if it has one.
        images: the two images.
        is_synthetic: whether the model was trained on synthetic data.
        no_verdict: the reason why no threshold applies to these images, or None if one does.
        shares: each attribute group's fraction of `decomposed_distance`, in descending order. They sum to 1.
        bit_shares: the same fractions for each binary attribute.
        differences: the attribute groups with their predicted values, in descending order of contribution.
        decomposed_distance: the Euclidean distance of stream 1 (the paper's d), which the explanation decomposes.
        sum_of_parts: the sum of the per-attribute distances, which approximates `decomposed_distance`.
    """

    distance: float
    match_threshold: MatchThreshold | None
    images: tuple[ComparedImage, ...] = field(repr=False)
    is_synthetic: bool = False
    no_verdict: str | None = None
    shares: dict[str, float] = field(default_factory=dict)
    bit_shares: dict[str, float] = field(default_factory=dict, repr=False)
    differences: list[AttributeDifference] = field(default_factory=list, repr=False)
    decomposed_distance: float | None = None
    sum_of_parts: float | None = None

    @property
    def calibration(self) -> dict[str, Any] | None:
        """`match_threshold` as a dict, with keys such as "threshold", "false_match_rate" and "source"."""
        return None if self.match_threshold is None else self.match_threshold.to_dict()

    @property
    def same_person(self) -> bool | None:
        """Whether `distance` is within the threshold. None if no threshold applies; `no_verdict` says why."""
        if self.match_threshold is None or self.no_verdict:
            return None
        return self.distance <= self.match_threshold.distance

    @property
    def even_shares(self) -> dict[str, float]:
        """Each group's fraction if all binary attributes contributed equally. It grows with the group's size."""
        group_sizes = Counter(name.partition("=")[0] for name in self.bit_shares)
        return {group: group_sizes[group] / len(self.bit_shares) for group in self.shares}

    @property
    def standing_out(self) -> list[str]:
        """The groups in descending order of `shares` minus `even_shares`."""
        even_shares = self.even_shares
        return sorted(self.shares, key=lambda group: even_shares[group] - self.shares[group])

    @property
    def decision_text(self) -> str:
        """The match decision and the meaning of its threshold, in plain English."""
        threshold = self.match_threshold
        if threshold is None or self.no_verdict:
            return f"Distance {self.distance:.3f}. No verdict: {self.no_verdict}."
        return (
            f"{'Same person' if self.same_person else 'Different people'}: distance {self.distance:.3f}, threshold "
            f"{threshold.distance:.3f}. The threshold stands for a false-match rate of "
            f"{threshold.false_match_rate:.0%}, on {threshold.identity_count:,} people in {threshold.source}."
        )

    @property
    def reason(self) -> str:
        """The explanation in one or two sentences. Empty if the model does not explain its distances."""
        if self.decomposed_distance is not None and not self.shares:
            return "The two images look the same."
        return summarize_differences(self.differences, self.same_person)

    @property
    def chart_differences(self) -> list[AttributeDifference]:
        """The leading `differences`, which the text and HTML charts show."""
        return self.differences[:MAX_CHART_GROUPS]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable form that `v2e compare --json` prints."""
        return {
            "distance": self.distance,
            "same_person": self.same_person,
            "no_verdict": self.no_verdict,
            "calibration": self.calibration,
            "shares": self.shares,
            "bit_shares": self.bit_shares,
            "decomposed_distance": self.decomposed_distance,
            "sum_of_parts": self.sum_of_parts,
            "reason": self.reason,
            "differences": [
                {"group": difference.group, "share": difference.share, "values": list(difference.values)}
                for difference in self.differences
            ],
            "even_shares": self.even_shares,
            "head_boxes": [image.head_box for image in self.images],
            "generated_data": self.is_synthetic,
        }

    def write_html(self, path: PathLike) -> None:
        """Write a self-contained page with the chart, the attention maps and the head boxes.

        Args:
            path: the output file. An existing HTML page is overwritten.

        Raises:
            InvalidArgumentError: if `path` exists and is not an HTML page.
        """
        from v2e.report.comparison_page import write_comparison_page

        write_comparison_page(path, self)

    def __str__(self) -> str:
        if not self.reason:
            return f"{self.decision_text}\nThis model does not explain its distances. A V2E checkpoint does."
        return "\n\n".join(filter(None, [self.reason, _format_bar_chart(self.chart_differences), self.decision_text]))


def _format_bar_chart(differences: list[AttributeDifference]) -> str:
    label_width = max((len(difference.label) for difference in differences), default=0)
    lines = []
    for difference in differences:
        bar = "#" * round(BAR_WIDTH * difference.share / (differences[0].share or 1))
        line = f"  {difference.label:<{label_width}}  {bar:<{BAR_WIDTH}} {difference.share:4.0%}"
        lines.append(f"{line}  {difference.values_text}".rstrip())
    return "\n".join(lines)
