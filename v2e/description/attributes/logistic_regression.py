"""A joint solver for many L2-regularized logistic regressions on the same features."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


class LinearModel(NamedTuple):
    weights: np.ndarray  # [D, M]
    bias: np.ndarray  # [M]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


class LogisticSolver:
    """Minimizes sum(log loss) + |w|^2 / 2C for each label column, with an unpenalized bias, as scikit-learn does.

    The problem is preconditioned: it is solved along the features' principal axes, each scaled by its curvature, so
    L-BFGS needs few iterations. All columns share each matrix product.

    Args:
        features: [N, D].
        labels: [N, M] of 1, 0, or NaN where unknown.
        offsets: fixed logits [N, M], to which the fitted logits are added.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, offsets: np.ndarray | None = None) -> None:
        self.feature_mean = features.mean(0)
        self.labels = labels.astype(np.float32)
        self.is_labeled = ~np.isnan(self.labels)
        self.offsets = np.zeros_like(self.labels[:1]) if offsets is None else offsets
        centered = features - self.feature_mean
        variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64))
        is_retained = variances > 1e-7 * variances[-1]
        self.axes = axes[:, is_retained].astype(np.float32)
        # The last coordinate is the constant 1, for the bias.
        self.variances = np.append(variances[is_retained], len(features))
        self.coordinates = np.column_stack([centered @ self.axes, np.ones(len(features))]).astype(np.float32)

    def fit(self, c: float) -> LinearModel:
        """Return the solution for the inverse regularization strength `c`."""
        penalty = np.append(np.full(self.axes.shape[1], 1 / c), 0)[:, None]
        # A pseudocount of 0.5 for each class keeps the bias finite for a column that is constant in training.
        positive_rates = (np.nansum(self.labels, 0) + 0.5) / (self.is_labeled.sum(0) + 1)
        is_informative = find_varying_columns(self.labels) & self.is_labeled
        targets = np.where(is_informative, self.labels, positive_rates).astype(np.float32)
        scale = (self.variances[:, None] * positive_rates * (1 - positive_rates) + penalty) ** -0.5

        def compute_loss_and_gradient(scaled_weights: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scaled_weights.reshape(scale.shape) * scale
            logits = self.coordinates @ weights.astype(np.float32) + self.offsets
            data_loss = (compute_log_loss(logits, targets) * self.is_labeled).sum(dtype=np.float64)
            loss = data_loss + (penalty * weights**2).sum() / 2
            residuals = ((expit(logits) - targets) * self.is_labeled).astype(np.float32)
            gradient = self.coordinates.T @ residuals + penalty * weights
            return loss, (gradient * scale).ravel()

        initial_weights = np.zeros(scale.shape)
        log_odds = np.log(positive_rates / (1 - positive_rates))
        initial_weights[-1] = np.where(np.any(self.offsets, axis=0), 0, log_odds) / scale[-1]
        options = {"maxiter": 100, "ftol": 1e-6, "maxcor": 5}
        result = minimize(
            compute_loss_and_gradient, initial_weights.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        coefficients = (result.x.reshape(scale.shape) * scale).astype(np.float32)
        weights = self.axes @ coefficients[:-1]
        return LinearModel(weights, coefficients[-1] - self.feature_mean @ weights)


def find_varying_columns(labels: np.ndarray) -> np.ndarray:
    """Return a mask [M] of the columns of `labels` [N, M] that are not constant, ignoring NaN."""
    return np.fmax.reduce(labels) > np.fmin.reduce(labels)


def compute_log_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return -ln P(label | logit), elementwise."""
    return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))
