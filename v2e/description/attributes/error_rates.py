"""The rates at which observers misreport each attribute group."""

from collections.abc import Mapping

# Quoted from the attribute paper's Table IV: its observers' mean score for each class that it found distinct.
DISTINCT_MEAN_SCORES = {
    "gender": 84,
    "hair": 74,
    "hair_color": 70,
    "sleeves": 94,
    "upper_color": 78,
    "upper_pattern": 88,
    "lower": 68,
    "lower_color": 70,
    "footwear": 60,
    "accessory": 75,
}
# The assumed fraction of zero-score answers that were "not sure". The paper does not report it.
NOT_SURE_FRACTION = 0.5


def _compute_error_rate(mean_score: float) -> float:
    """Return P(wrong | the answer is not "not sure") for a class whose `mean_score` is in percent."""
    miss_rate = 1 - mean_score / 100
    return miss_rate * (1 - NOT_SURE_FRACTION) / (1 - miss_rate * NOT_SURE_FRACTION)


ERROR_RATES: Mapping[str, float] = {group: _compute_error_rate(score) for group, score in DISTINCT_MEAN_SCORES.items()}
# For the classes that the paper did not find distinct, or did not include.
DEFAULT_ERROR_RATE = sum(ERROR_RATES.values()) / len(ERROR_RATES)
