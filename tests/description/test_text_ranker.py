import numpy as np
from scipy.special import logsumexp, softmax

from v2e.description.ranking.text_ranker import PROMPT_CLASSES, TextQuery, TextRanker


def compute_class_weights(description):
    return TextQuery.from_description(description, fits_context=lambda text: True).class_weights


def test_class_weights_bind_colors_to_their_garments():
    weights = compute_class_weights("navy and white top, a white hat, dark shorts")
    stated_classes = {prompt_class for prompt_class, weight in zip(PROMPT_CLASSES, weights) if weight}
    assert stated_classes == {("upper", "blue"), ("upper", "white"), ("lower", "dark"), ("lower_type", "shorts")}


def test_score_images_matches_formula():
    rng = np.random.default_rng(0)
    bank_embeddings, prompt_embeddings, part_embeddings, text_embedding = (
        rng.normal(0, 0.1, shape).astype(np.float32) for shape in ((9, 8), (47, 8), (5, 32), 8)
    )
    whole_body = part_embeddings[:, :8]
    upper_body = part_embeddings[:, 8:16]
    color_probabilities = softmax(upper_body @ prompt_embeddings[:14].T / 0.01, 1)
    red_probability = color_probabilities[:, PROMPT_CLASSES.index(("upper", "red"))]
    hubness = logsumexp(whole_body @ bank_embeddings.T / 0.01, 1)
    expected = whole_body @ text_embedding - 0.007 * hubness + 0.008 * np.log(red_probability + 0.01)

    ranker = TextRanker(bank_embeddings, prompt_embeddings)
    image_features = ranker.compute_image_features(part_embeddings)
    scores = ranker.score_images(text_embedding, compute_class_weights("a red coat"), part_embeddings, image_features)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
