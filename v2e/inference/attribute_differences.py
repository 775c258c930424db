"""The attribute groups in which two images differ, and a sentence that summarizes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from v2e.description.attributes.vocabulary import UNKNOWN_VALUE
from v2e.description.parsing.ethnicity import is_ethnicity
from v2e.structures.attributes import AttributeSchema

MIN_VALUE_PROBABILITY = 0.6  # a less confident prediction is reported as None
MAX_GROUPS_PER_SENTENCE = 3
# The labels reach the documented `Comparison.reason` and its JSON, so they keep their British spelling.
LABEL_BY_GROUP = {"upper": "upper garment", "lower": "lower garment", "haircolor": "hair colour"}


@dataclass(frozen=True)
class AttributeDifference:
    """One attribute group's contribution to the distance between two images.

    Attributes:
        group: the name of the group.
        share: the group's largest attribute contribution, normalized to sum to 1 over the groups.
        values: the predicted value in each image, or None if the prediction is not confident.
        attribute_count: the number of binary attributes in the group.
    """

    group: str
    share: float
    values: tuple[str | None, str | None]
    attribute_count: int = field(default=1, repr=False)

    @property
    def label(self) -> str:
        """The display name of the group."""
        return LABEL_BY_GROUP.get(self.group) or _format_name(self.group.replace("_color", "_colour"))

    @property
    def has_different_values(self) -> bool:
        return None not in self.values and self.values[0] != self.values[1]

    @property
    def has_common_value(self) -> bool:
        """Whether both images have the same value. A common absence, such as no hat, is uninformative and excluded."""
        return self.values[0] == self.values[1] and self.values[0] not in (None, "no")

    @property
    def values_text(self) -> str:
        return ", ".join(_format_name(value or "unclear") for value in self.values) if any(self.values) else ""

    def __str__(self) -> str:
        values = [_format_name(value) for value in dict.fromkeys(self.values) if value not in (None, "yes", "no")]
        return f"{self.label} ({', '.join(values)})" if values else self.label


def find_differences(
    schema: AttributeSchema, contributions: np.ndarray, probabilities: np.ndarray | None
) -> list[AttributeDifference]:
    """Return the groups in descending order of contribution. Ethnicity is always excluded.

    A group is scored by its largest attribute, because a sum would favor groups with many attributes.

    Args:
        schema: the M binary attributes.
        contributions: [M], each attribute's fraction of the distance.
        probabilities: [2, M], predicted for the two images, or None if the model has no attribute classifier.
    """
    columns_by_group = {group: columns for group, columns in schema.columns_by_group.items() if not is_ethnicity(group)}
    max_contributions = {group: float(contributions[columns].max()) for group, columns in columns_by_group.items()}
    total = sum(max_contributions.values()) or 1.0
    differences = []
    for group, columns in columns_by_group.items():
        values: tuple[str | None, str | None] = (None, None)
        if probabilities is not None:
            values = (
                _predict_value(schema, columns, probabilities[0]),
                _predict_value(schema, columns, probabilities[1]),
            )
        differences.append(AttributeDifference(group, max_contributions[group] / total, values, len(columns)))
    return sorted(differences, key=lambda difference: -difference.share)


def summarize_differences(differences: Sequence[AttributeDifference], same_person: bool | None) -> str:
    """Return up to two sentences. They name only groups whose predicted values differ, or for a match also agree."""
    if not any(any(difference.values) for difference in differences):
        return f"They differ most in {_format_leading_groups(differences)}." if differences else ""
    differing = [difference for difference in differences if difference.has_different_values]
    common = [difference for difference in differences if difference.has_common_value]
    sentences = []
    if common and (same_person or not differing):
        # Agreement on one of many values is more informative than on one of two.
        common.sort(key=lambda difference: -difference.attribute_count)
        sentences.append(f"They are alike in {_format_leading_groups(common)}.")
    if differing:
        sentences.append(f"They differ most in {_format_leading_groups(differing)}.")
    return " ".join(sentences) or "No attribute clearly differs."


def _predict_value(schema: AttributeSchema, columns: np.ndarray, probabilities: np.ndarray) -> str | None:
    best_column = columns[probabilities[columns].argmax()]
    attribute = schema.attributes[best_column]
    probability = probabilities[best_column]
    if probability >= MIN_VALUE_PROBABILITY:
        return None if attribute.value == UNKNOWN_VALUE else attribute.value
    is_confident_negative = len(columns) == 1 and probability <= 1 - MIN_VALUE_PROBABILITY
    return attribute.negative_value if is_confident_negative and attribute.negative_value else None


def _format_leading_groups(differences: Sequence[AttributeDifference]) -> str:
    *others, last = map(str, differences[:MAX_GROUPS_PER_SENTENCE])
    return f"{', '.join(others)} and {last}" if others else last


def _format_name(name: str) -> str:
    return name.replace("_", " ")
