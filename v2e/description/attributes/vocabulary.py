"""Parses a list of attribute terms, such as "gender=female, no hat", into labels for a schema's binary attributes."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from v2e.description.parsing.ethnicity import is_ethnicity, is_origin
from v2e.description.parsing.text_query import Description, format_description
from v2e.description.parsing.tokenizer import sanitize_text
from v2e.errors import InvalidArgumentError, V2EError, create_unknown_name_error, format_truncated_list
from v2e.structures.attributes import AttributeSchema

UNKNOWN_VALUE = "unknown"  # AG-ReID's value for an attribute that its annotators could not determine
YES_WORDS = {"yes", "y", "true", "1", "on", "any"}
NO_WORDS = {"no", "n", "false", "0", "off", "none", "nothing", "noneoftheabove"}
NEGATION_PATTERN = re.compile(r"(?:no|not|without)\s+(.+)")
# A dash that is followed by a space is a list bullet, not a negation.
NEGATION_SIGN_PATTERN = re.compile(r"[-\u2212\u2013](?=\w)|[!~\u00ac]\s*(?=\w)")
NOT_SURE_WORDS = {"", "notsure", "unsure", "unknown", "dontknow", "na"}
# One set of synonyms for each line, as `normalize_word` spells them. They include the datasets' misspellings.
SYNONYMS = [
    set(line.split())
    for line in """
    gender sex
    female woman women girl lady f
    male man men boy m
    hair hairstyle hairlength hairtype
    sleeves sleeve sleevesize sleevelength
    sleeveless nosleeve nosleeves
    upper top upperbody uppercloth upperclothes upperstyle
    lower bottom lowerbody lowercloth lowerclothes lowerstyle
    uppercolor topcolor shirtcolor
    lowercolor bottomcolor pantscolor
    feet footwear footweartype shoes allshoes
    footwearcolor shoecolor
    bag carrying
    moustache mustache
    horsetail ponytail
    blond blonde
    cardiga cardigan
    leggins leggings
    neckless necklace
    hoodie hoody
    sweater jumper pullover
    tshirt tee
    pants trousers
    shorts shortpants
    dress skirt
    stripes striped
    plaid checked
    hat cap
    backpack rucksack
    rolling suitcase
    sportif sportsbag
    sportshoe sneakers trainers sportsshoes
    sun sunglasses
    dark binarydark
    light binarylight
    middle middleaged
    old elderly
    teenager teen
    thin slim
    """.strip().splitlines()
] + [YES_WORDS, NO_WORDS]
# These values are accepted only with a group name.
AMBIGUOUS_VALUES = {
    *("black", "white", "red", "blue", "green", "yellow", "gray", "brown", "purple", "pink", "dark", "light"),
    *("long", "short", "medium", "normal"),
}


class AttributeTerm(NamedTuple):
    text: str  # in the vocabulary's spelling, such as "gender=female" or "head!=hat"
    label_by_column: dict[int, int]  # 1 or 0, for each schema column that the term states


class ContradictionError(InvalidArgumentError):
    """The terms of a description cannot all be true."""


def normalize_word(text: str) -> str:
    """Return `text` in lowercase and US spelling, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", text).casefold()).replace("colour", "color").replace("grey", "gray")


def match_choice(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` matches: exactly, else normalized or as a synonym, else ignoring a plural s."""
    choices = list(choices)
    if word.strip() in choices:  # normalization would confuse 1.5 with 15, and A+ with A-
        return word.strip()
    choice_by_normalized = {normalize_word(choice): choice for choice in choices}
    normalized = normalize_word(word)
    spellings = [normalized]
    if len(normalized) > 2:
        spellings += [normalized.removesuffix("s"), f"{normalized}s"]
    for spelling in spellings:
        synonyms = sorted(synonym for synonym_set in SYNONYMS if spelling in synonym_set for synonym in synonym_set)
        for candidate in (spelling, *synonyms):
            if candidate in choice_by_normalized:
                return choice_by_normalized[candidate]
    return None


class AttributeVocabulary:
    """The terms that can be stated with the attributes of a schema.

    Args:
        schema: the binary attributes.
        multi_valued_groups: the groups in which a person may have several values at once.
    """

    def __init__(self, schema: AttributeSchema, multi_valued_groups: Collection[str] = ()) -> None:
        self.attribute_count = len(schema)
        self.multi_valued_groups = multi_valued_groups
        # group -> value -> {schema column: 1 or 0}
        self.groups: dict[str, dict[str, dict[int, int]]] = {}
        for column, (group, value, negative_value) in enumerate(schema.attributes):
            self.groups.setdefault(group, {})[value] = {column: 1}
            if negative_value:
                self.groups[group][negative_value] = {column: 0}

    def get_values_by_group(self) -> dict[str, list[str]]:
        return {group: list(values) for group, values in self.groups.items()}

    def parse_terms(self, description: Description) -> list[AttributeTerm]:
        """Parse terms of the forms `group=value`, `value group` and `value`, each optionally after `no` or `not`."""
        text = re.sub("\u2260|<>|/=|=!", "!=", sanitize_text(format_description(description)).casefold())
        phrases = [phrase.strip() for phrase in re.split(r"[,;\n]", text) if normalize_word(phrase)]
        parsed_terms = (term for phrase in phrases for term in self._parse_conjunction(phrase))
        terms = list({term.text: term for term in parsed_terms if term is not None}.values())
        if not terms:
            example = self._list_term_texts()[0]
            raise InvalidArgumentError(f"The description states nothing. Write terms such as {example!r}.")
        self._validate_consistency(terms)
        return terms

    def find_term(self, phrase: str) -> AttributeTerm | None:
        """Return the term that `phrase` states, or None if it does not state exactly one."""
        with suppress(V2EError):
            return self._parse_term(phrase)
        return None

    def are_consistent(self, terms: list[AttributeTerm]) -> bool:
        with suppress(ContradictionError):
            self._validate_consistency(terms)
            return True
        return False

    def encode_terms(self, terms: Iterable[AttributeTerm]) -> np.ndarray:
        """Return a vector [M] of 1 or 0 in the columns that `terms` state, and NaN elsewhere."""
        labels = np.full(self.attribute_count, np.nan)
        for term in terms:
            labels[list(term.label_by_column)] = list(term.label_by_column.values())
        return labels

    def _parse_conjunction(self, phrase: str) -> list[AttributeTerm | None]:
        """Parse terms separated by `and`, unless the `and` is part of a value such as `black and white`."""
        with suppress(V2EError):
            return [self._parse_term(phrase)]
        parts = [part.strip() for part in re.split(r"(?:^|\s)and\s", phrase) if normalize_word(part)]
        for first, second in pairwise(parts):
            if NEGATION_PATTERN.fullmatch(first) and not (NEGATION_PATTERN.fullmatch(second) or "=" in second):
                raise InvalidArgumentError(f"In {phrase!r}, is {second!r} negated too? Put a comma or 'no' before it.")
        return list(map(self._parse_term, parts))

    def _parse_term(self, phrase: str) -> AttributeTerm | None:
        """Parse one term. Return None if its value is "not sure"."""
        words = re.findall(r"\w+", phrase)
        if any(is_origin(word) or is_ethnicity(word) for word in words):
            raise InvalidArgumentError(f"Ethnicity is not a search term: leave out {phrase!r}.")

        sign_match = NEGATION_SIGN_PATTERN.match(phrase)
        if sign_match:
            return self._negate_term(self._parse_term(phrase[sign_match.end() :]))

        negation_match = NEGATION_PATTERN.fullmatch(phrase)
        if negation_match:
            candidates = self._find_candidate_terms(phrase)
            if len(candidates) == 1:  # the whole phrase is a value, such as "no sleeves"
                return candidates[0]
            group = match_choice(negation_match[1], self.groups)
            absence_term = self._match_value(group, "no") if group else None
            return absence_term or self._negate_term(self._parse_term(negation_match[1]))

        pair_match = re.fullmatch(r"([^=:!]+)(!=|==?|:)\s*(not\s+(?!sure))?(.*)", phrase)
        if pair_match:
            name, operator, negation, value = pair_match.groups()
            if NEGATION_SIGN_PATTERN.match(value):
                group = match_choice(name, self.groups)
                if value not in self.groups.get(group or "", ()):
                    raise InvalidArgumentError(
                        f"Write {phrase!r} with != or 'no' if it is a negation, and otherwise without the sign."
                    )
            term = self._parse_pair(name.strip(), value)
            return self._negate_term(term) if (operator == "!=") != bool(negation) else term

        return self._parse_bare_phrase(phrase, words)

    def _parse_pair(self, name: str, value: str) -> AttributeTerm | None:
        group = match_choice(name, self.groups)
        if group is None:
            if normalize_word(value) in YES_WORDS | NO_WORDS:  # backpack=yes means bag=backpack
                candidates = self._find_candidate_terms(name)
                if len(candidates) == 1:
                    return candidates[0] if normalize_word(value) in YES_WORDS else self._negate_term(candidates[0])
            raise create_unknown_name_error("attribute", name, self.groups)
        term = self._match_value(group, value)
        if term is None and normalize_word(value) not in NOT_SURE_WORDS:
            raise create_unknown_name_error(f"{group} value", value, self.groups[group])
        return term

    def _match_value(self, group: str, word: str) -> AttributeTerm | None:
        """Return the term `group=word`. A word for no clears all values, and a word for yes negates the value "no"."""
        labels_by_value = self.groups[group]
        value = match_choice(word, labels_by_value)
        if value is not None:
            return AttributeTerm(f"{group}={value}", labels_by_value[value])
        if normalize_word(word) in NO_WORDS and all(1 in labels.values() for labels in labels_by_value.values()):
            all_negative = {column: 0 for labels in labels_by_value.values() for column in labels}
            return AttributeTerm(f"{group}=none", all_negative)
        if normalize_word(word) in YES_WORDS:
            absence_value = match_choice("no", labels_by_value)
            if absence_value is not None:
                return self._negate_term(AttributeTerm(f"{group}={absence_value}", labels_by_value[absence_value]))
        return None

    def _parse_bare_phrase(self, phrase: str, words: list[str]) -> AttributeTerm:
        """Parse a phrase that has no operator, such as "backpack" or "long hair"."""
        candidates = self._find_candidate_terms(phrase) or self._find_group_value_terms(words)
        if not candidates:
            values = {value for labels_by_value in self.groups.values() for value in labels_by_value}
            valid_names = [*self._list_term_texts(), *values - AMBIGUOUS_VALUES - YES_WORDS - NO_WORDS]
            group_names = format_truncated_list(self.groups, 30)
            hint = f"Write attribute=value, with one of: {group_names}. `vocabulary` lists the values."
            raise create_unknown_name_error("term", phrase, valid_names, hint)
        if len(candidates) > 1 or normalize_word(phrase) in AMBIGUOUS_VALUES | YES_WORDS | NO_WORDS:
            alternatives = " or ".join(term.text for term in candidates)
            raise InvalidArgumentError(f"Say what {phrase!r} describes: {alternatives}.")
        return candidates[0]

    def _find_group_value_terms(self, words: list[str]) -> list[AttributeTerm]:
        """Return at most one term: the first split of `words` into a group and a value, in either order."""
        for split_index in range(1, len(words)):
            first = " ".join(words[:split_index])
            second = " ".join(words[split_index:])
            for name, value in ((first, second), (second, first)):
                for group in (match_choice(name, self.groups), match_choice(f"{name} color", self.groups)):
                    term = self._match_value(group, value) if group else None
                    if term is not None:
                        return [term]
        return []

    def _find_candidate_terms(self, word: str) -> list[AttributeTerm]:
        """Return the terms that `word` alone could state: that a group is present, or a value of any group."""
        normalized = normalize_word(word)
        exact_group = next((group for group in self.groups if normalize_word(group) == normalized), None)
        matched_group = exact_group or match_choice(word, self.groups)
        if matched_group is not None:
            presence_term = self._match_value(matched_group, "yes")
            if presence_term is not None:
                return [presence_term]
        candidates = []
        for group, labels_by_value in self.groups.items():
            value = match_choice(word, labels_by_value)
            if value is not None:
                candidates.append(AttributeTerm(f"{group}={value}", labels_by_value[value]))
        exact_candidates = [term for term in candidates if normalize_word(term.text.rpartition("=")[2]) == normalized]
        return exact_candidates or candidates

    def _negate_term(self, term: AttributeTerm | None) -> AttributeTerm | None:
        if term is None:
            return None
        if len(term.label_by_column) > 1:
            raise InvalidArgumentError(f"{term.text!r} cannot be negated. State a value instead.")
        group = re.split("!?=", term.text)[0]
        negated_labels = {column: 1 - label for column, label in term.label_by_column.items()}
        opposite_values = [value for value, labels in self.groups.get(group, {}).items() if labels == negated_labels]
        text = f"{group}={opposite_values[0]}" if opposite_values else term.text.replace("=", "!=", 1)
        return AttributeTerm(text, negated_labels)

    def _validate_consistency(self, terms: list[AttributeTerm]) -> None:
        group_by_column = {
            column: group
            for group, labels_by_value in self.groups.items()
            for labels in labels_by_value.values()
            for column in labels
        }
        # The first term that assigned each variable, and its value. A column is assigned its label, and a
        # single-valued group is assigned its positive column.
        assignments: dict[int | str, tuple[AttributeTerm, int]] = {}
        for term in terms:
            for column, label in term.label_by_column.items():
                value_by_variable: dict[int | str, int] = {column: label}
                if label and group_by_column[column] not in self.multi_valued_groups:
                    value_by_variable[group_by_column[column]] = column
                for variable, value in value_by_variable.items():
                    first_term, first_value = assignments.setdefault(variable, (term, value))
                    if first_value != value:
                        raise ContradictionError(f"{first_term.text!r} and {term.text!r} contradict each other.")

        def is_excluded(labels: dict[int, int]) -> bool:
            return any(column in assignments and assignments[column][1] != label for column, label in labels.items())

        for group, labels_by_value in self.groups.items():
            # The values of a group that has the value "no" are exhaustive.
            if match_choice("no", labels_by_value) and all(map(is_excluded, labels_by_value.values())):
                raise ContradictionError(f"The terms contradict each other: they rule out every value of {group}.")

    def _list_term_texts(self) -> list[str]:
        return [f"{group}={value}" for group, values in self.groups.items() for value in values]
