"""Extracts the terms of an attribute vocabulary from a free-text description."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from v2e.description.attributes.vocabulary import (
    AMBIGUOUS_VALUES,
    NO_WORDS,
    YES_WORDS,
    AttributeTerm,
    AttributeVocabulary,
    ContradictionError,
)
from v2e.description.parsing.garments import LOWER_TYPE_BY_NOUN, BodyPart, Garment, find_garments
from v2e.description.parsing.text_query import Description, ParsedSentence, format_description
from v2e.description.parsing.tokenizer import FEMALE_WORDS, MALE_WORDS, STOP_WORDS
from v2e.errors import V2EError

SHADE_BY_COLOR = dict.fromkeys(["black", "purple", "brown"], "dark")
SHADE_BY_COLOR |= dict.fromkeys(["white", "pink", "orange", "yellow", "grey", "beige"], "light")
# For each type of lower garment, lists of alternative terms. From each list, the first that the vocabulary has is used.
TERMS_BY_LOWER_TYPE = {
    "shorts": (["lower=shorts", "lower=short", "lower=pants"], ["lower length=short"]),
    "pants": (["lower=pants", "lower=long"], ["lower length=long"]),
    "jeans": (["lower=jeans", "lower=informal pants", "lower=pants", "lower=long"], ["lower length=long"]),
    "skirt": (["lower=skirt"],),
    "dress": (["lower=dress"], ["upper=dress"]),
}
# A similar noun, for a vocabulary that lacks the original.
FALLBACK_NOUNS = {
    "jacket": "coat",
    "coat": "jacket",
    "parka": "coat",
    "raincoat": "coat",
    "purse": "handbag",
    "beanie": "hat",
}
FALLBACK_NOUNS |= {"knapsack": "backpack", "heels": "highheels", "flipflops": "sandals", "sweatshirt": "sweater"}
# These match a vocabulary's groups or values, but usually mean something else in a sentence.
MISLEADING_WORDS = {
    "market",
    "sun",
    "rolling",
    "middle",
    "occluded",
    "head",
    "hair",
    "top",
    "bottom",
    "carrying",
    "feet",
}
BODY_GROUPS = ("age", "height", "weight")  # not set by a garment's modifier, as in "an old coat"
# Text with a `group=value` pair is never reparsed as a sentence, so an invalid pair is an error.
GROUP_VALUE_PATTERN = re.compile(r"(^|[,;\n]|\band\b)\W*\w+([ -]\w+){0,2}\s*([!/]?=|\u2260|<>)")
MAX_MISSPELLED_TERM_WORDS = 2  # unrecognized text up to this length is reported as a misspelled term
_GROUP_BY_BODY_PART = {
    BodyPart.UPPER: "upper",
    BodyPart.LOWER: "lower",
    BodyPart.FEET: "footwear",
    BodyPart.HAIR: "hair",
}


class AttributeQuery(NamedTuple):
    terms: list[AttributeTerm]
    ignored_words: list[str]


def extract_attributes(description: Description, vocabulary: AttributeVocabulary) -> AttributeQuery:
    """Parse `description` as a list of terms if possible, and otherwise as a sentence."""
    text = format_description(description)
    try:
        return AttributeQuery(vocabulary.parse_terms(text), [])
    except V2EError as error:
        if isinstance(error, ContradictionError) or GROUP_VALUE_PATTERN.search(text):
            raise
        sentence = ParsedSentence.from_text(text)
        term_list_error = error
    extractor = _TermExtractor(sentence, vocabulary)
    extractor.extract_terms()
    if extractor.terms:
        return AttributeQuery(extractor.terms, sentence.get_unused_words(extractor.used_indices))
    if len(sentence.words) <= MAX_MISSPELLED_TERM_WORDS:
        raise term_list_error
    raise sentence.create_empty_query_error(f"This model knows only {', '.join(vocabulary.get_values_by_group())}.")


class _TermExtractor:
    """Collects the terms of one sentence. Of two contradictory terms, it keeps the one that it finds first."""

    def __init__(self, sentence: ParsedSentence, vocabulary: AttributeVocabulary) -> None:
        self.sentence = sentence
        self.words = sentence.masked_words
        self.vocabulary = vocabulary
        self.terms: list[AttributeTerm] = []
        self.used_indices: set[int] = set()

    def extract_terms(self) -> None:
        """Fill `terms` and `used_indices`, from the most reliable words to the least reliable."""
        garments = list(find_garments(self.words))
        for index, word in enumerate(self.words):
            if word in MALE_WORDS | FEMALE_WORDS:
                self._add_first_term(["gender=male" if word in MALE_WORDS else "gender=female"], [index])
        for garment in garments:
            self._add_garment_terms(garment)
        self._add_remaining_terms({index for garment in garments for index in garment.modifier_indices})
        self._add_negated_terms()
        for word in self.words:
            if word in ("he", "his", "she", "her"):
                self._add_first_term(["gender=male" if word in ("he", "his") else "gender=female"], [])

    def _add_garment_terms(self, garment: Garment) -> None:
        noun = garment.noun
        groups = [_GROUP_BY_BODY_PART[part] for part in garment.body_parts if part in _GROUP_BY_BODY_PART]
        for index, color in garment.color_by_index.items():
            indices = [index, garment.noun_index]
            shade = SHADE_BY_COLOR.get(color, color)
            self._add_first_term([f"{noun}={color}", f"{noun} color={color}"], indices)
            for group in groups:
                self._add_first_term([f"{group} color={color}", f"{group} color={shade}"], indices)
        if BodyPart.HAIR in garment.body_parts:
            for index in garment.modifier_indices:
                candidates = [f"hair={self.words[index]}", f"hair color={self.words[index]}"]
                self._add_first_term(candidates, [index, garment.noun_index])
        for candidates in TERMS_BY_LOWER_TYPE.get(LOWER_TYPE_BY_NOUN.get(noun, ""), ()):
            literal_terms = [f"lower={noun}"] if candidates[0].startswith("lower=") else []
            self._add_first_term([*literal_terms, *candidates], [garment.noun_index])
        if noun not in LOWER_TYPE_BY_NOUN and noun not in MISLEADING_WORDS:
            candidates = [noun, *(f"{group}={noun}" for group in groups[:1]), FALLBACK_NOUNS.get(noun, noun)]
            self._add_first_term(candidates, [garment.noun_index])

    def _add_remaining_terms(self, modifier_indices: set[int]) -> None:
        """Look up each unused word, first together with the next word and then alone."""
        excluded_words = AMBIGUOUS_VALUES | YES_WORDS | NO_WORDS | MISLEADING_WORDS
        for index, word in enumerate(self.words):
            if index in self.used_indices or word in STOP_WORDS:
                continue
            next_word = self.words[index + 1] if index + 1 < len(self.words) else ""
            if next_word.startswith("sleeve"):
                self._add_first_term([f"sleeves={word}", f"upper style={word}"], [index, index + 1])
            elif next_word and next_word not in STOP_WORDS and index + 1 not in self.used_indices:
                self._add_first_term([f"{word} {next_word}"], [index, index + 1])
            if index not in self.used_indices and len(word) > 2 and word not in excluded_words:
                self._add_first_term([word], [index], BODY_GROUPS if index in modifier_indices else ())

    def _add_negated_terms(self) -> None:
        words = self.sentence.words
        for negation in self.sentence.negations:
            for phrase in negation.phrases:
                if self.sentence.ethnicity_indices.isdisjoint(phrase):
                    text = " ".join(words[index] for index in phrase if words[index] not in STOP_WORDS)
                    cue_indices = range(negation.scope.start, negation.phrases[0][0])
                    self._add_first_term([f"no {text}"], [*cue_indices, phrase[0] - 1, *phrase])

    def _add_first_term(
        self, candidates: Iterable[str], indices: Iterable[int], excluded_groups: tuple[str, ...] = ()
    ) -> None:
        """Add the first of `candidates` that the vocabulary has, and record `indices` as used.

        Nothing is added if that term is in `excluded_groups` or contradicts an earlier term.
        """
        term = next(filter(None, map(self.vocabulary.find_term, candidates)), None)
        if term is None or term.text.startswith(excluded_groups):
            return
        if self.vocabulary.are_consistent([*self.terms, term]):
            if term not in self.terms:
                self.terms.append(term)
            self.used_indices.update(indices)
