"""Fitting of the attribute classifier, with its regularization selected on validation identities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.description.attributes.logistic_regression import LogisticSolver, compute_log_loss, find_varying_columns
from v2e.description.attributes.vocabulary import UNKNOWN_VALUE
from v2e.description.parsing.ethnicity import is_ethnicity
from v2e.description.people import People
from v2e.structures.attributes import AttributeSchema

# scikit-learn's inverse regularization strength: a lower C keeps the weights closer to the prior.
C_VALUES = 10.0 ** np.arange(-2, 3.1, 0.5)


def fit_calibrated_classifier(
    schema: AttributeSchema, training: People, validation: People, prior: AttributeClassifier | None = None
) -> AttributeClassifier:
    """Fit logistic regressions on L2-normalized features, with the C that minimizes the log loss on `validation`.

    The attributes that `prior` has are regularized toward its weights, so a few dozen identities suffice to adapt it.
    """
    weights = np.zeros((training.features.shape[1], len(schema)), np.float32)
    bias = np.zeros(len(schema), np.float32)
    for column, attribute in enumerate(schema.attributes):
        if prior is not None and attribute in prior.schema.attributes:
            prior_column = prior.schema.attributes.index(attribute)
            weights[:, column] = prior.weights[:, prior_column]
            bias[column] = prior.bias[prior_column]
    solver = LogisticSolver(training.features, training.bits, training.features @ weights + bias)
    best_classifier = AttributeClassifier(schema, weights, bias)
    best_loss = np.inf
    for c in C_VALUES:
        residual = solver.fit(c)
        classifier = AttributeClassifier(schema, weights + residual.weights, bias + residual.bias)
        loss = np.nansum(compute_log_loss(classifier.compute_logits(validation.features), validation.bits))
        if loss > best_loss:  # a larger C only overfits more
            break
        best_classifier = classifier
        best_loss = loss
    return best_classifier


def fit_search_classifier(
    schema: AttributeSchema,
    multi_valued_groups: Sequence[str],
    training: People,
    validation: People,
    prior: AttributeClassifier | None = None,
) -> AttributeClassifier | None:
    """Fit a classifier of the searchable attributes, or return None if there are none.

    Ethnicity, "unknown" values and attributes that are constant in `training` are not searchable.
    """
    is_allowed = [not is_ethnicity(group) and value != UNKNOWN_VALUE for group, value, _ in schema.attributes]
    columns = np.flatnonzero(np.logical_and(is_allowed, find_varying_columns(training.bits)))
    if not len(columns):
        return None
    classifier = fit_calibrated_classifier(
        schema.select_columns(columns),
        training.select_attributes(columns),
        validation.select_attributes(columns),
        prior,
    )
    return replace(classifier, multi_valued_groups=tuple(multi_valued_groups))
