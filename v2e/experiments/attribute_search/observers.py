"""Simulated observers, with the error rates that the attribute paper measured."""

import numpy as np

from v2e.data.peta_format import QUESTIONS, SCHEMA
from v2e.description.attributes.error_rates import DISTINCT_MEAN_SCORES, NOT_SURE_FRACTION

# Quoted from the paper's Table IV, including the three classes that it did not find distinct.
PUBLISHED_MEAN_SCORES = {**DISTINCT_MEAN_SCORES, "upper": 24, "footwear_color": 54, "carrying": 58}
# Error rate multipliers. 1 follows Table IV. 1.9 corrupts 12 of the 34 distinct attributes, as in Section VIII-C.
SEVERITIES = (1.0, 1.9)


def simulate_answers(attributes: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    """Return observers' answers [N, 44] of 1, 0, or NaN for "not sure", given PETA's true `attributes` [N, 44]."""
    answers = attributes.astype(float)
    for question in QUESTIONS:
        columns = SCHEMA.columns_by_group[question.group]
        is_error = rng.random(len(attributes)) < severity * (1 - PUBLISHED_MEAN_SCORES[question.group] / 100)
        for row in np.flatnonzero(is_error):
            true_values = answers[row, columns]
            if rng.random() < NOT_SURE_FRACTION:
                answers[row, columns] = np.nan
            elif question.is_multi_select:
                flipped_index = rng.integers(len(columns))
                answers[row, columns[flipped_index]] = 1 - true_values[flipped_index]
            else:
                options = np.eye(len(columns) + question.has_none_option, len(columns))
                answers[row, columns] = rng.choice(options[(options != true_values).any(1)])
    return answers
