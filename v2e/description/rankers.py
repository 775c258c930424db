"""The attribute paper's three zero-shot rankers, which score any model's features against attribute vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.svm import NuSVR

from v2e.description.attributes.logistic_regression import LogisticSolver
from v2e.description.people import People
from v2e.description.ranking.metrics import compute_mean_rank
from v2e.retrieval.similarity import l2_normalize

# (descriptions [Q, M], features [G, D]) -> scores [Q, G]
ScoreFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
REGULARIZATION_GRID = 10.0 ** np.arange(-3, 4)
MIN_PROBABILITY = 1e-6


class Ranker(ABC):
    """The interface of a method that ranks gallery features for attribute descriptions.

    Attributes:
        name: the method's name in result tables.
    """

    name: ClassVar[str]

    @abstractmethod
    def fit(self, training: People, validation: People) -> "Ranker":
        """Fit the ranker.

        Args:
            training: the images to fit on.
            validation: images of other identities, which select the hyperparameters.

        Returns:
            This ranker.
        """

    @abstractmethod
    def score(self, descriptions: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Score each gallery image for each description.

        Args:
            descriptions: [Q, M] of 1, 0, or NaN for "not sure".
            features: the gallery's features [G, D].

        Returns:
            The scores [Q, G]. A higher score is a better match.
        """


class ZeroShotRanker(Ranker):
    """The base class of DAP, ESZSL and EXEM. It L2-normalizes features, then subtracts their training mean."""

    def fit(self, training: People, validation: People) -> "ZeroShotRanker":
        """Fit the ranker.

        Args:
            training: the images to fit on.
            validation: images of other identities, whose mean rank selects the hyperparameters.

        Returns:
            This ranker.
        """
        self.feature_mean = l2_normalize(training.features).mean(0)
        self.attribute_means = training.average_by_identity().bits.mean(0)
        descriptions, matches = validation.build_queries()
        validation_features = self._center_features(validation.features)
        self.score_function = self.select_score_function(
            training._replace(features=self._center_features(training.features)),
            lambda score_function: compute_mean_rank(score_function(descriptions, validation_features), matches),
        )
        return self

    def score(self, descriptions: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Score each gallery image for each description.

        Args:
            descriptions: [Q, M] of 1, 0, or NaN for "not sure". A NaN is imputed with the attribute's training mean.
            features: the gallery's features [G, D].

        Returns:
            The scores [Q, G]. A higher score is a better match.
        """
        imputed = np.where(np.isnan(descriptions), self.attribute_means, descriptions)
        return self.score_function(imputed, self._center_features(features))

    @abstractmethod
    def select_score_function(
        self, training: People, compute_validation_rank: Callable[[ScoreFunction], float]
    ) -> ScoreFunction:
        """Search the method's hyperparameters.

        Args:
            training: the images to fit on, with centered features.
            compute_validation_rank: returns a candidate's mean rank on the validation identities.

        Returns:
            The candidate with the lowest mean rank.
        """

    def _center_features(self, features: np.ndarray) -> np.ndarray:
        return l2_normalize(features) - self.feature_mean


class DAP(ZeroShotRanker):
    """Direct attribute prediction (Lampert et al., 2009): one logistic regression for each binary attribute."""

    name = "DAP"

    def select_score_function(
        self, training: People, compute_validation_rank: Callable[[ScoreFunction], float]
    ) -> ScoreFunction:
        """Search `REGULARIZATION_GRID` for the logistic regressions' C."""
        is_varying = np.ptp(training.bits, axis=0) > 0
        solver = LogisticSolver(training.features, training.bits[:, is_varying])

        def fit_score_function(c: float) -> ScoreFunction:
            classifier = solver.fit(c)
            return lambda descriptions, features: compute_dap_scores(descriptions[:, is_varying], classifier(features))

        return min(map(fit_score_function, REGULARIZATION_GRID), key=compute_validation_rank)


def compute_dap_scores(descriptions: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return sum_m a_m ln p_m + (1 - a_m) ln(1 - p_m) [Q, G], for `descriptions` a [Q, M] and `logits` [G, M] of p."""
    max_logit = np.log(1 / MIN_PROBABILITY - 1)
    logits = logits.clip(-max_logit, max_logit)
    return descriptions @ logits.T - np.logaddexp(0, logits).sum(1)


class ESZSL(ZeroShotRanker):
    """A bilinear compatibility function with a closed-form solution (Romera-Paredes and Torr, 2015)."""

    name = "ESZSL"

    def select_score_function(
        self, training: People, compute_validation_rank: Callable[[ScoreFunction], float]
    ) -> ScoreFunction:
        """Search all pairs from `REGULARIZATION_GRID` for gamma and lambda."""

        def create_score_function(matrix: np.ndarray) -> ScoreFunction:
            return lambda descriptions, features: (descriptions - self.attribute_means) @ (features @ matrix).T

        matrices = solve_eszsl(training, product(REGULARIZATION_GRID, REGULARIZATION_GRID))
        return min(map(create_score_function, matrices), key=compute_validation_rank)


def solve_eszsl(training: People, hyperparameters: Iterable[tuple[float, float]]) -> Iterator[np.ndarray]:
    """Yield V = (Z'Z + gamma I)^-1 Z'YS (S'S + lambda I)^-1 [D, M] for each (gamma, lambda) of `hyperparameters`.

    Z is the features, Y the one-hot identities, and S the identities' centered attribute signatures.
    """
    features = training.features.astype(np.float64)
    signatures = training.average_by_identity().bits
    attribute_means = signatures.mean(0)
    # In the eigenbases of Z'Z and S'S both inverses are divisions, so all hyperparameters share the decompositions.
    feature_eigenvalues, feature_axes = np.linalg.eigh(features.T @ features)
    signature_scatter = (signatures - attribute_means).T @ (signatures - attribute_means)
    signature_eigenvalues, signature_axes = np.linalg.eigh(signature_scatter)
    cross_scatter = feature_axes.T @ (features.T @ (training.bits - attribute_means)) @ signature_axes
    for gamma, lambda_ in hyperparameters:
        divisors = np.outer(feature_eigenvalues + gamma, signature_eigenvalues + lambda_)
        yield feature_axes @ (cross_scatter / divisors) @ signature_axes.T


class EXEM(ZeroShotRanker):
    """Predicts an identity's mean feature from a description (Changpinyo et al., 2017), and ranks by distance to it."""

    name = "EXEM"
    INITIAL_HYPERPARAMETERS = {"gamma": 1.0, "c": 0.25, "nu": 0.5}
    HYPERPARAMETER_GRID = {"gamma": (1 / 16, 1 / 4, 1, 4, 16), "c": (1 / 16, 1 / 4, 1, 4, 16), "nu": (0.25, 0.5, 1)}
    COMPONENT_COUNTS = (32, 64)
    # The leading PCA components dominate a distance, and each component costs one fit for each grid point.
    SEARCH_COMPONENT_COUNT = 12

    def select_score_function(
        self, training: People, compute_validation_rank: Callable[[ScoreFunction], float]
    ) -> ScoreFunction:
        """Search `HYPERPARAMETER_GRID` by coordinate descent, then select the number of PCA components.

        A full grid search would cost 4,800 fits for each split, and fits with a large C are tens of times slower.
        """
        eigenvectors = np.linalg.eigh(training.features.T @ training.features)[1]
        axes = eigenvectors[:, ::-1][:, : max(self.COMPONENT_COUNTS)]
        identity_means = training.average_by_identity()
        signatures = l2_normalize(identity_means.bits)
        exemplars = (identity_means.features @ axes).astype(np.float64)

        def compute_rbf_kernel(descriptions: np.ndarray, gamma: float) -> np.ndarray:
            return np.exp(-gamma * cdist(l2_normalize(descriptions), signatures, "sqeuclidean"))

        def fit_score_functions(
            component_counts: Sequence[int], gamma: float, c: float, nu: float
        ) -> list[ScoreFunction]:
            kernel = compute_rbf_kernel(signatures, gamma)
            weights, bias = _fit_nu_svrs(kernel, exemplars[:, : max(component_counts)], c, nu)

            def compute_scores(component_count: int, descriptions: np.ndarray, features: np.ndarray) -> np.ndarray:
                predicted = (compute_rbf_kernel(descriptions, gamma) @ weights + bias)[:, :component_count]
                return -cdist(predicted, features @ axes[:, :component_count], "sqeuclidean")

            return [partial(compute_scores, component_count) for component_count in component_counts]

        def evaluate_hyperparameters(candidate: dict[str, float]) -> float:
            return compute_validation_rank(fit_score_functions([self.SEARCH_COMPONENT_COUNT], **candidate)[0])

        hyperparameters = dict(self.INITIAL_HYPERPARAMETERS)
        best_rank = evaluate_hyperparameters(hyperparameters)
        for name, values in self.HYPERPARAMETER_GRID.items():
            start = values.index(hyperparameters[name])
            for values_in_direction in (values[:start][::-1], values[start + 1 :]):
                for value in values_in_direction:
                    rank = evaluate_hyperparameters(hyperparameters | {name: value})
                    if rank >= best_rank:
                        break
                    best_rank = rank
                    hyperparameters[name] = value
        return min(fit_score_functions(self.COMPONENT_COUNTS, **hyperparameters), key=compute_validation_rank)


def _fit_nu_svrs(kernel: np.ndarray, targets: np.ndarray, c: float, nu: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit one nu-SVR for each column of `targets` [N, K]. Return the dual weights [N, K] and the biases [K]."""
    weights = np.zeros(targets.shape)
    bias = np.zeros(targets.shape[1])
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for column, target in enumerate(targets.T):
            regressor = NuSVR(nu=nu, C=c, kernel="precomputed").fit(kernel, target)
            weights[regressor.support_, column] = regressor.dual_coef_[0]
            bias[column] = regressor.intercept_[0]
    return weights, bias
