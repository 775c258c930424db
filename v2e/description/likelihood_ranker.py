"""v2e's ranker: the likelihood of a description, given calibrated attribute probabilities and observer error rates."""

from collections.abc import Mapping

import numpy as np

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.description.attributes.error_rates import ERROR_RATES
from v2e.description.attributes.fitting import fit_calibrated_classifier
from v2e.description.people import People
from v2e.description.rankers import Ranker
from v2e.description.ranking.likelihood import AttributeRanker
from v2e.retrieval.similarity import find_nearest, l2_normalize
from v2e.structures.attributes import AttributeSchema


class Likelihood(Ranker):
    """Ranks images by ln P(description | image), as `Gallery.describe` does for an attribute query.

    Args:
        schema: the M binary attributes, and their groups.
        prior: the model's attribute classifier, if it has one. Fitting is regularized toward its weights.
        error_rates: for each group, the probability that a stated value is wrong. A group that is missing gets the mean
            of the default rates.
    """

    name = "Likelihood"

    def __init__(
        self,
        schema: AttributeSchema,
        prior: AttributeClassifier | None = None,
        error_rates: Mapping[str, float] = ERROR_RATES,
    ) -> None:
        self.schema = schema
        self.prior = prior
        self.error_rates = error_rates

    def fit(self, training: People, validation: People) -> "Likelihood":
        """Fit the attribute classifier.

        Args:
            training: the images to fit on.
            validation: images of other identities, whose log loss selects the regularization strength.

        Returns:
            This ranker.
        """
        training = training._replace(features=l2_normalize(training.features))
        validation = validation._replace(features=l2_normalize(validation.features))
        self.classifier = fit_calibrated_classifier(self.schema, training, validation, self.prior)
        return self

    def score(self, descriptions: np.ndarray, features: np.ndarray, rerank: bool = False) -> np.ndarray:
        """Score each gallery image for each description.

        Args:
            descriptions: [Q, M] of 1, 0, or NaN for "not sure".
            features: the gallery's features [G, D].
            rerank: whether to average each image's logits with those of its nearest neighbors.

        Returns:
            The log likelihoods [Q, G].
        """
        queries = descriptions.astype(float)
        logits = self.classifier.compute_logits(l2_normalize(features))
        for group, columns in self.schema.columns_by_group.items():
            # "Red" implies "not blue". Counting both would make a correct answer as unlikely as a wrong one.
            if self.error_rates.get(group) != 0:
                answers = queries[:, columns]
                is_implied = (answers == 1).any(1, keepdims=True) & (answers == 0)
                queries[:, columns] = np.where(is_implied, np.nan, answers)
        ranker = AttributeRanker(self.schema, self.error_rates)
        if not rerank:
            return ranker.score_images(queries, logits.T).scores

        def find_neighbors(indices: np.ndarray, count: int) -> np.ndarray:
            return find_nearest(features[indices], features, count)[1]

        return ranker.rerank_images(queries, logits.T, np.arange(len(features)), find_neighbors).scores
