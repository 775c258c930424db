"""The attribute rankers, and the classifier, likelihood and metrics that they are built from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from synthetic_peta import sample_labels

from v2e.data.peta_format import DISTINCT_GROUPS, SCHEMA, encode_labels
from v2e.description.attributes.fitting import fit_calibrated_classifier, fit_search_classifier
from v2e.description.attributes.logistic_regression import LogisticSolver, compute_log_loss
from v2e.description.likelihood_ranker import Likelihood
from v2e.description.people import People
from v2e.description.rankers import DAP, ESZSL, EXEM, compute_dap_scores, solve_eszsl
from v2e.description.ranking.likelihood import compute_log_likelihoods
from v2e.description.ranking.metrics import compute_metrics, rank_matches
from v2e.experiments.attribute_search.observers import simulate_answers
from v2e.retrieval.similarity import l2_normalize
from v2e.structures.attributes import AttributeSchema

RANKER_FACTORIES = {"DAP": DAP, "ESZSL": ESZSL, "EXEM": EXEM, "Likelihood": lambda: Likelihood(SCHEMA)}


def generate_split(identity_count, seed, noise=0.6):
    """Return two images for each identity, whose features are a fixed projection of their noisy attributes."""
    rng = np.random.default_rng(seed)
    attributes = np.array([encode_labels(sample_labels(rng)) for _ in range(identity_count)], np.float32).repeat(2, 0)
    projection = np.random.default_rng(0).normal(size=(44, 96))
    features = (attributes + noise * rng.normal(size=attributes.shape)) @ projection
    return People(l2_normalize(features.astype(np.float32)), attributes, np.arange(identity_count).repeat(2))


@pytest.fixture(scope="module")
def training_split():
    split = generate_split(120, 1)
    split.bits[:, 4] = 0  # a constant attribute
    return split


@pytest.fixture(scope="module")
def gallery_split():
    return generate_split(50, 3).select_rows(np.arange(0, 100, 2))


@pytest.fixture(scope="module")
def fitted_rankers(training_split):
    validation_split = generate_split(30, 2)
    return {name: factory().fit(training_split, validation_split) for name, factory in RANKER_FACTORIES.items()}


@pytest.mark.parametrize("name", RANKER_FACTORIES)
def test_ranker_retrieves_unseen_identities(name, fitted_rankers, gallery_split):
    scores = fitted_rankers[name].score(gallery_split.bits, gallery_split.features)
    assert compute_metrics(rank_matches(scores, np.eye(50, dtype=bool)))["Rank-5"] > 60


@pytest.mark.parametrize("name", RANKER_FACTORIES)
def test_ranker_is_invariant_to_feature_norm(name, fitted_rankers, gallery_split):
    ranker = fitted_rankers[name]
    scaled_features = gallery_split.features * np.arange(1, 51)[:, None]
    expected = ranker.score(gallery_split.bits, gallery_split.features)
    np.testing.assert_allclose(ranker.score(gallery_split.bits, scaled_features), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["DAP", "ESZSL", "EXEM"])
def test_zero_shot_ranker_imputes_nan_with_training_mean(name, fitted_rankers, training_split, gallery_split):
    ranker = fitted_rankers[name]
    incomplete = gallery_split.bits.copy()
    incomplete[:, :9] = np.nan
    imputed = gallery_split.bits.copy()
    imputed[:, :9] = training_split.bits.mean(0)[:9]
    expected = ranker.score(imputed, gallery_split.features)
    np.testing.assert_allclose(ranker.score(incomplete, gallery_split.features), expected, atol=1e-4)


def test_solve_eszsl_matches_worked_example():
    features = np.array([(1, 0), (2, 1), (0, 1), (-1, 2), (-1, -1), (-1, -3)], float)
    attributes = np.array([(1, 0, 1), (0, 1, 1), (0, 0, 0)], float).repeat(2, 0)
    (matrix,) = solve_eszsl(People(features, attributes, np.arange(3).repeat(2)), [(1, 0.5)])
    expected = [(0.228710462287, -0.141119221411, 0.087591240876), (-0.014598540146, 0.150851581509, 0.136253041363)]
    np.testing.assert_allclose(matrix, expected, atol=1e-9)


def test_dap_scores_match_worked_example():
    score = compute_dap_scores(np.array([[1, 0, 0.25]]), logit(np.array([[0.8, 0.3, 0.6]])))
    assert score.item() == pytest.approx(-1.394742950100, abs=1e-9)


@pytest.mark.parametrize("c", [0.01, 1, 30])
def test_logistic_solver_matches_scikit_learn(c):
    features, labels, _ = generate_split(60, 1)
    probabilities = expit(LogisticSolver(features, labels[:, :5]).fit(c)(features))
    for column in range(5):
        reference = LogisticRegression(alpha=1 / c, tol=1e-9, max_iter=999).fit(features, labels[:, column])
        np.testing.assert_allclose(probabilities[:, column], reference.predict_proba(features)[:, 1], atol=0.01)


def test_logistic_solver_ignores_nan_labels():
    features, labels, _ = generate_split(80, 1)
    partial_labels = np.where(np.arange(160)[:, None] < 60, labels[:, :2], np.nan)
    logits = LogisticSolver(features, partial_labels).fit(3.0)(features)
    expected_logits = LogisticSolver(features[:60], labels[:60, :2]).fit(3.0)(features)
    np.testing.assert_allclose(expit(logits), expit(expected_logits), atol=0.02)


def test_prior_reduces_loss_with_few_identities():
    prior = fit_calibrated_classifier(SCHEMA, generate_split(400, 1), generate_split(50, 2))
    test_split = generate_split(99, 5)

    def compute_test_loss(prior):
        classifier = fit_calibrated_classifier(SCHEMA, generate_split(10, 3), generate_split(10, 4), prior)
        return compute_log_loss(classifier.compute_logits(test_split.features), test_split.bits).mean()

    assert compute_test_loss(prior) < 0.9 * compute_test_loss(None)


def test_search_classifier_excludes_ethnicity_and_unknown_values():
    groups = {"ethnic": ["a"], "skin_tone": ["b"], "bracelet": ["yes"], "hat": ["unknown"]}
    training, validation = (generate_split(30, seed).select_attributes(np.arange(4)) for seed in (1, 2))
    classifier = fit_search_classifier(AttributeSchema.create_one_hot(groups), (), training, validation)
    assert classifier.schema.names == ["bracelet=yes"]


@given(st.integers(0, 999))
def test_log_likelihoods_match_definition(seed):
    rng = np.random.default_rng(seed)
    schema = AttributeSchema.create_one_hot({"a": "x", "b": "xyz"})
    descriptions = rng.choice([0, 1, np.nan], (5, 4))
    logits = rng.normal(0, 3, (4, 6))
    expected = np.zeros((5, 6))
    for query, image in np.ndindex(5, 6):
        for columns, error_rate, wrong_answer_count in (([0], 0.1, 1), ([1, 2, 3], 0.3, 2)):
            stated = [column for column in columns if not np.isnan(descriptions[query, column])]
            if stated:
                probability = np.prod(abs(1 - descriptions[query, stated] - expit(logits[stated, image])))
                likelihood = (1 - error_rate) * probability + error_rate * (1 - probability) / wrong_answer_count
                expected[query, image] += np.log(likelihood)
    actual = compute_log_likelihoods(descriptions, logits, schema, {"a": 0.1, "b": 0.3})
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_likelihood_tolerates_one_wrong_answer_unlike_dap():
    schema = AttributeSchema.create_one_hot({group: ["yes"] for group in "abcdef"})
    one_mismatch_logits = [-40, 9, 9, 9, 9, 9]
    uninformative_logits = [0] * 6
    logits = np.array([one_mismatch_logits, uninformative_logits], float)
    assert compute_log_likelihoods(np.ones((1, 6)), logits.T, schema).argmax() == 0
    assert compute_dap_scores(np.ones((1, 6)), logits).argmax() == 1


@given(st.integers(0, 999))
def test_metrics_match_definitions(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random((6, 30))
    matches = (rng.random((6, 30)) < 0.1) | np.eye(6, 30, dtype=bool)
    metrics = compute_metrics(rank_matches(scores, matches))
    assert metrics["mAP"] == pytest.approx(100 * np.mean(list(map(average_precision_score, matches, scores))))
    is_in_top_5 = [row_matches[np.argsort(-row_scores)[:5]].any() for row_matches, row_scores in zip(matches, scores)]
    assert metrics["Rank-5"] == pytest.approx(100 * np.mean(is_in_top_5))


def test_rank_matches_breaks_ties_without_bias():
    matches = np.arange(100)[None] == 0
    ranks = [rank_matches(np.zeros((1, 100)), matches, seed).argmax() for seed in range(200)]
    assert 40 < np.mean(ranks) < 60


@pytest.mark.parametrize(("severity", "expected_error_count"), [(0, 0), (1, 6.3), (1.9, 12)])
def test_simulated_answers_have_documented_error_count(severity, expected_error_count):
    attributes = generate_split(1000, 1).bits
    columns = np.concatenate([SCHEMA.columns_by_group[group] for group in DISTINCT_GROUPS])
    answers = simulate_answers(attributes, severity, np.random.default_rng(0))
    assert (answers != attributes)[:, columns].sum(1).mean() == pytest.approx(expected_error_count, abs=0.4)
