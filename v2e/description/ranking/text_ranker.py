"""Ranks images for a text query, with a model that embeds both. docs/description.md gives the method."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from v2e.description.attributes.vocabulary import NO_WORDS, NOT_SURE_WORDS, YES_WORDS, normalize_word
from v2e.description.parsing.ethnicity import is_ethnicity, is_origin
from v2e.description.parsing.garments import (
    COLOR_BY_WORD,
    EMBEDDED_BODY_PARTS,
    LOWER_TYPE_BY_NOUN,
    SHADE_BY_WORD,
    BodyPart,
    find_garments,
)
from v2e.description.parsing.text_query import Description, ParsedSentence, format_description
from v2e.description.parsing.tokenizer import STOP_WORDS
from v2e.errors import InvalidArgumentError

IRRELEVANT_WORDS = {"visible", "from", "front", "seen", "walking", "walks", "left", "right", "last", "missing", "lost"}
TEMPERATURE = 0.01
HUBNESS_WEIGHT = 0.7
PROBABILITY_FLOOR = 0.01  # bounds the penalty that one wrong word gives the true match
BLOCK_ROW_COUNT = 4096
_NOUN_BY_GROUP = {"upper": "top", "lower": "bottoms", "feet": "shoes", "haircolor": "hair"}


class PromptClassifier(NamedTuple):
    """A zero-shot classifier of one body part's embedding, since such models bind a color to its garment weakly."""

    body_part: BodyPart
    prompt_by_class: dict[str, str]
    weight: float  # of its log probability in the score


def _create_color_classifier(body_part: BodyPart, garment: str) -> PromptClassifier:
    colors = dict.fromkeys([*COLOR_BY_WORD.values(), *SHADE_BY_WORD.values()])
    return PromptClassifier(body_part, {color: f"a person wearing {color} {garment}" for color in colors}, 0.008)


_PHRASE_BY_LOWER_TYPE = {
    "shorts": "shorts",
    "pants": "long pants",
    "jeans": "jeans",
    "skirt": "a skirt",
    "dress": "a dress",
}
PROMPT_CLASSIFIERS = {
    BodyPart.UPPER: _create_color_classifier(BodyPart.UPPER, "shirt"),
    BodyPart.LOWER: _create_color_classifier(BodyPart.LOWER, "pants"),
    BodyPart.FEET: _create_color_classifier(BodyPart.FEET, "shoes"),
    "lower_type": PromptClassifier(
        BodyPart.LOWER, {name: f"a person wearing {phrase}" for name, phrase in _PHRASE_BY_LOWER_TYPE.items()}, 0.006
    ),
}
# (classifier name, class name), in the order of the prompt embeddings.
PROMPT_CLASSES = [
    (name, class_name) for name, classifier in PROMPT_CLASSIFIERS.items() for class_name in classifier.prompt_by_class
]
CLASS_PROMPTS = [PROMPT_CLASSIFIERS[name].prompt_by_class[class_name] for name, class_name in PROMPT_CLASSES]


class TextQuery(NamedTuple):
    """A description, prepared for a text encoder."""

    text: str  # the encoder's input
    class_weights: np.ndarray  # one for each of `PROMPT_CLASSES`
    ignored_words: list[str]

    @classmethod
    def from_description(cls, description: Description, fits_context: Callable[[str], bool]) -> "TextQuery":
        """Keep the content words of `description`, and truncate them until `fits_context(text)` is true.

        Negated words are dropped, because a text encoder embeds "no hat" like "hat".
        """
        sentence = ParsedSentence.from_text(_convert_pairs_to_phrases(format_description(description)))
        words = sentence.masked_words
        used_indices = [index for index, word in enumerate(words) if word not in STOP_WORDS | IRRELEVANT_WORDS]
        while used_indices:
            text = " ".join(words[index] for index in used_indices).replace("tshirt", "t shirt")
            if fits_context(text):
                class_weights = _compute_class_weights(words[: used_indices[-1] + 1])
                return cls(text, class_weights, sentence.get_unused_words(used_indices))
            used_indices.pop()
        raise sentence.create_empty_query_error(
            "Say what the person does wear or carry, such as 'a woman in a red jacket'."
        )


@dataclass(frozen=True)
class TextRanker:
    """Scores images by text-image similarity, minus hubness, plus the log probabilities of the stated classes."""

    bank_embeddings: np.ndarray  # [K, D], of `generate_query_bank()`
    prompt_embeddings: np.ndarray  # [C, D], of `CLASS_PROMPTS`

    def compute_image_features(self, part_embeddings: np.ndarray) -> np.ndarray:
        """Return the query-independent features [N, 1 + C] of `part_embeddings` [N, parts * D].

        Column 0 is each image's hubness, and the others are the log probabilities of `PROMPT_CLASSES`.
        """
        blocks = [
            self._compute_block_features(part_embeddings[start : start + BLOCK_ROW_COUNT])
            for start in range(0, len(part_embeddings), BLOCK_ROW_COUNT)
        ]
        return np.concatenate([np.empty((0, 1 + len(PROMPT_CLASSES)), np.float32), *blocks])

    def score_images(
        self,
        text_embedding: np.ndarray,
        class_weights: np.ndarray,
        part_embeddings: np.ndarray,
        image_features: np.ndarray,
    ) -> np.ndarray:
        """Return the scores [N], where higher is better. `image_features` come from `compute_image_features`."""
        similarities = part_embeddings[:, : len(text_embedding)] @ text_embedding
        return similarities + image_features @ np.append(np.float32(-HUBNESS_WEIGHT), class_weights)

    def _compute_block_features(self, block: np.ndarray) -> np.ndarray:
        embeddings = dict(zip(EMBEDDED_BODY_PARTS, np.split(np.asarray(block), len(EMBEDDED_BODY_PARTS), axis=1)))
        bank_logits = embeddings[BodyPart.WHOLE] @ self.bank_embeddings.T / TEMPERATURE
        columns = [TEMPERATURE * _log_sum_exp(bank_logits)]
        start = 0
        for classifier in PROMPT_CLASSIFIERS.values():
            stop = start + len(classifier.prompt_by_class)
            logits = embeddings[classifier.body_part] @ self.prompt_embeddings[start:stop].T / TEMPERATURE
            columns.append(np.log(np.exp(logits - _log_sum_exp(logits)) + PROBABILITY_FLOOR))
            start = stop
        return np.hstack(columns)


def _compute_class_weights(words: list[str]) -> np.ndarray:
    """Divide each classifier's weight among the classes that `words` state, in the order of `PROMPT_CLASSES`."""
    class_counts: dict[str, Counter[str]] = {name: Counter() for name in PROMPT_CLASSIFIERS}
    for garment in find_garments(words):
        for body_part in set(garment.body_parts) & set(PROMPT_CLASSIFIERS):
            class_counts[body_part].update(garment.color_by_index.values())
        if garment.noun in LOWER_TYPE_BY_NOUN:
            class_counts["lower_type"][LOWER_TYPE_BY_NOUN[garment.noun]] += 1
    weights = [
        PROMPT_CLASSIFIERS[name].weight * class_counts[name][class_name] / max(1, class_counts[name].total())
        for name, class_name in PROMPT_CLASSES
    ]
    return np.array(weights, np.float32)


def _log_sum_exp(values: np.ndarray) -> np.ndarray:
    row_maxima = values.max(1, keepdims=True)
    return row_maxima + np.log(np.exp(values - row_maxima).sum(1, keepdims=True))


def _convert_pairs_to_phrases(text: str) -> str:
    """Rewrite each `group=value` in `text`: `upper_color=red` becomes "red top", and `hat=no` becomes "no hat"."""
    return re.sub(r"([^,;\n=!<\u2260]+)(!=|<>|\u2260|==?)([^,;\n]*)", _convert_pair_to_phrase, text)


def _convert_pair_to_phrase(pair: re.Match[str]) -> str:
    group, operator, value = (part.strip().casefold().replace("_", " ") for part in pair.groups())
    if any(is_ethnicity(word) or is_origin(word) for word in f"{group} {value}".split()):
        raise InvalidArgumentError(f"Ethnicity is not a search term: leave out {pair[0].strip()!r}.")
    noun = re.sub(r"\b(colou?r|gender|sex|age|height|weight|length|style)\b", "", group).strip()
    is_equality = operator in ("=", "==")
    normalized_value = normalize_word(value)
    if normalized_value in NOT_SURE_WORDS:
        return ""
    if normalized_value in YES_WORDS | NO_WORDS:
        is_present = (normalized_value in YES_WORDS) == is_equality and "-" not in value
        return f". {'' if is_present else 'no'} {noun} ."
    value_is_garment = any(find_garments(value.replace("-", "").split()[-1:]))
    noun = "" if value_is_garment else _NOUN_BY_GROUP.get(noun, noun)
    return f". {'' if is_equality else 'not'} {value} {noun} ."
