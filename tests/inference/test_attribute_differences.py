import numpy as np
import pytest

from v2e.inference.attribute_differences import find_differences, summarize_differences
from v2e.structures.attributes import AttributeSchema

SCHEMA = AttributeSchema.from_rows(
    [
        *(("upper_color", color) for color in ("red", "black", "dark_blue", "unknown")),
        ("backpack", "yes", "no"),
        ("hair", "long", "short"),
        *(("ethnic", value) for value in "ab"),
    ]
)
CONTRIBUTIONS = np.array([3, 3, 0, 0, 2, 1, 5, 5]) / 19
RED_WITH_BACKPACK = [0.9, 0.1, 0, 0, 0.9, 0.1, 1, 0]


@pytest.mark.parametrize(
    ("second_probabilities", "same_person", "expected_suffix"),
    [
        ([0.1, 0.9, 0, 0, 0.1, 0.1, 0, 1], False, "They differ most in upper colour (red, black) and backpack."),
        ([0, 0, 1, 0, 0.1, 0.9, 0, 1], None, "upper colour (red, dark blue), backpack and hair (short, long)."),
        ([0.8, 0.2, 0, 0, 0.5, 0.9, 0, 1], False, "They differ most in hair (short, long)."),
        ([0, 0, 0, 1, 0.5, 0.5, 0, 1], False, "No attribute clearly differs."),
        (RED_WITH_BACKPACK, False, "They are alike in upper colour (red), backpack and hair (short)."),
        ([1, 0, 0, 0, 0, 0.5, 1, 0], True, "They are alike in upper colour (red). They differ most in backpack."),
    ],
)
def test_summary_names_only_confident_predictions(second_probabilities, same_person, expected_suffix):
    differences = find_differences(SCHEMA, CONTRIBUTIONS, np.array([RED_WITH_BACKPACK, second_probabilities]))
    assert summarize_differences(differences, same_person).endswith(expected_suffix)


def test_summary_without_probabilities_names_only_groups():
    summary = summarize_differences(find_differences(SCHEMA, CONTRIBUTIONS, None), None)
    assert summary == "They differ most in upper colour, backpack and hair."


def test_group_contribution_does_not_grow_with_attribute_count():
    differences = find_differences(SCHEMA, np.full(8, 1 / 8), None)
    assert [difference.share for difference in differences] == [1 / 3] * 3


def test_differences_exclude_ethnicity():
    differences = find_differences(SCHEMA, CONTRIBUTIONS, None)
    assert {difference.group for difference in differences} == {"upper_color", "backpack", "hair"}
