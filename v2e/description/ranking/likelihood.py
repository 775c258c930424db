"""The likelihood that an observer who saw the person in an image gives a description."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from v2e.description.attributes.error_rates import DEFAULT_ERROR_RATE, ERROR_RATES
from v2e.structures.attributes import AttributeSchema

MIN_ERROR_RATE = 1e-6  # above 0, so that no likelihood is 0
MAX_ERROR_RATE = 0.45  # below 0.5, so that agreeing with a stated value never lowers an image's score
# Re-ranking averages the logits of this many nearest images, the image itself included. Most show the same identity.
RERANK_NEIGHBOR_COUNT = 5


class AttributeScores(NamedTuple):
    indices: np.ndarray  # [K]: the gallery images that were scored
    logits: np.ndarray  # [M, K]: the logits from which they were scored
    scores: np.ndarray  # [Q, K]: ln P(description | image)


class AttributeRanker(NamedTuple):
    """Scores a gallery for attribute queries. Both `Gallery.describe` and the benchmarks' `Likelihood` use it."""

    schema: AttributeSchema
    error_rates: Mapping[str, float] = ERROR_RATES

    def score_images(self, descriptions: np.ndarray, logits: np.ndarray) -> AttributeScores:
        """Score all images, given `descriptions` [Q, M] of 1, 0 or NaN and `logits` [M, G]."""
        scores = compute_log_likelihoods(descriptions, logits, self.schema, self.error_rates)
        return AttributeScores(np.arange(logits.shape[1]), logits, scores)

    def rerank_images(
        self,
        descriptions: np.ndarray,
        logits: np.ndarray,
        indices: np.ndarray,
        find_neighbors: Callable[[np.ndarray, int], np.ndarray],
    ) -> AttributeScores:
        """Score each image at `indices` by the mean logits of the k images from `find_neighbors(indices, k)`."""
        mean_logits = logits[:, find_neighbors(indices, RERANK_NEIGHBOR_COUNT)].mean(2)
        return self.score_images(descriptions, mean_logits)._replace(indices=indices)


def compute_log_likelihoods(
    descriptions: np.ndarray,
    logits: np.ndarray,
    schema: AttributeSchema,
    error_rates: Mapping[str, float] = ERROR_RATES,
) -> np.ndarray:
    """Return ln P(description | image) [Q, G], for `descriptions` [Q, M] and calibrated `logits` [M, G].

    A group whose stated answer is true with probability p adds ln((1 - e) p + e (1 - p) / n), where e is its error
    rate and n the number of wrong answers. So an omitted group (NaN) adds 0, and a wrong answer at worst ln(e / n).
    """
    log_likelihoods = np.zeros((len(descriptions), logits.shape[1]), np.float32)
    for group, columns in schema.columns_by_group.items():
        error_rate = float(np.clip(error_rates.get(group, DEFAULT_ERROR_RATE), MIN_ERROR_RATE, MAX_ERROR_RATE))
        likelihood_if_false = np.float32(error_rate / max(1, len(columns) - 1))
        # Many descriptions give the same answer for a group, so each distinct answer is scored once.
        answers: np.ndarray = np.nan_to_num(descriptions[:, columns], nan=-1)
        distinct_answers, answer_indices = np.unique(answers, axis=0, return_inverse=True)
        for answer_index, answer in enumerate(distinct_answers):
            is_stated = answer >= 0
            if is_stated.any():
                probability = compute_joint_probability(answer[is_stated], logits[columns[is_stated]])
                likelihood = np.float32(1 - error_rate) * probability + likelihood_if_false * (1 - probability)
                log_likelihoods[answer_indices.reshape(-1) == answer_index] += np.log(likelihood)
    return log_likelihoods


def compute_joint_probability(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the probability [G] that each image has all the binary `labels` [K], given their `logits` [K, G]."""
    mismatch_logits = logits.astype(np.float32) * (1 - 2 * labels[:, None]).astype(np.float32)
    return (1 / (1 + np.exp(mismatch_logits.clip(max=30)))).prod(0)
