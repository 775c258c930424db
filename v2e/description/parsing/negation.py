"""Detects negation cues and their scopes. An ambiguous scope is extended, so that no negated word counts as stated."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from v2e.description.parsing.garments import (
    BODY_PARTS_BY_NOUN,
    COLOR_BY_WORD,
    LINKING_VERBS,
    SHADE_BY_WORD,
    find_garments,
)
from v2e.description.parsing.tokenizer import PERSON_WORDS, STOP_WORDS

# Only a direct cue yields negated attribute terms. An indirect cue just excludes its scope from the query.
DIRECT_CUES = {"no", "not", "without", "neither", "nor", "never", "sans", "lacks", "lacking", "minus", "zero"}
INDIRECT_CUES = {
    "non",
    "none",
    "nothing",
    "except",
    "excluding",
    "exclude",
    "unlike",
    "lack",
    "absence",
    "hardly",
    "nope",
    "false",
}
# "Missing" can also describe the person, so these words negate only an adjacent garment.
GARMENT_ABSENCE_WORDS = {
    "missing",
    "lost",
    "absent",
    "gone",
    "removed",
    "off",
    "dropped",
    "discarded",
    "ditched",
    "forgot",
}
NON_NEGATING_LESS_WORDS = {
    "sleeveless",
    "strapless",
    "backless",
    "unless",
    "homeless",
    "wireless",
    "less",
    "regardless",
}
SCOPE_TERMINATORS = {".", "but", "however", "although", "though", "while", "just", "only"}
CLAUSE_OPENERS = {"he", "she", "they", "who", "his", "her", "is", "was", "has", "had", "wears", "carries", "holds"}
AFFIRMATIVE_OPENERS = CLAUSE_OPENERS | {"wearing", "carrying", "holding", "in", "with", "dressed"}
PHRASE_PREFIXES = STOP_WORDS | {"any", "carrying", "carry", "holding", "even"}
DISJUNCTIONS = {"or", "nor"}


class Negation(NamedTuple):
    scope: range  # the indices of the words that must not count as stated
    phrases: list[list[int]]  # the word indices of each phrase that is unambiguously negated


def find_negations(words: Sequence[str]) -> Iterator[Negation]:
    """Yield the negations in tokenized text, from left to right."""
    garment_spans = {
        garment.noun_index: range(min(garment.modifier_indices.start, garment.noun_index), garment.noun_index + 1)
        for garment in find_garments(words)
        if garment.noun in BODY_PARTS_BY_NOUN
    }
    index = 0
    while index < len(words):
        negation = _parse_negation(words, index, garment_spans)
        if negation is None:
            index += 1
        else:
            yield negation
            index = negation.scope.stop


def _parse_negation(words: Sequence[str], index: int, garment_spans: dict[int, range]) -> Negation | None:
    """Return the negation that the word at `index` triggers, if any. `garment_spans` is keyed by noun index."""
    word = words[index]
    if _is_cue(word):
        negation = _parse_forward_scope(words, index)
        scope_words = {words[scope_index] for scope_index in negation.scope}
        if scope_words.isdisjoint({*BODY_PARTS_BY_NOUN, *COLOR_BY_WORD, *SHADE_BY_WORD, *PERSON_WORDS}):
            subject_span = _find_subject_span(words, index, garment_spans, scope_words)
            if subject_span:
                return Negation(range(subject_span.start, negation.scope.stop), [])
        return negation
    if word in GARMENT_ABSENCE_WORDS:
        return _parse_garment_absence(words, index, garment_spans)
    if word.endswith("less") and word not in NON_NEGATING_LESS_WORDS:
        return Negation(range(index, index + 1), [])
    return None


def _is_cue(word: str) -> bool:
    return word in DIRECT_CUES or word in INDIRECT_CUES


def _parse_forward_scope(words: Sequence[str], cue_index: int) -> Negation:
    phrases: list[list[int]] = [[]]
    stop = cue_index + 1
    while stop < len(words) and words[stop] not in SCOPE_TERMINATORS:
        word = words[stop]
        if phrases[-1] and _ends_scope(words, cue_index, stop, phrases[-1]):
            break
        if word == "," and not phrases[0]:  # "hat: no, bag: yes"
            break
        if word in (*DISJUNCTIONS, ",", "and"):
            phrases.append([])
        elif _is_cue(word):
            if phrases[0]:
                break
        elif phrases[-1] or word not in PHRASE_PREFIXES:
            phrases[-1].append(stop)
        stop += 1
    return Negation(range(cue_index, stop), _select_unambiguous_phrases(words, cue_index, stop, phrases))


def _select_unambiguous_phrases(
    words: Sequence[str], cue_index: int, stop: int, phrases: list[list[int]]
) -> list[list[int]]:
    """Return the first phrase and those that "or" joins to it, or none after two cues: "never without a hat"."""
    phrases = [phrase for phrase in phrases if phrase]
    if words[cue_index] not in DIRECT_CUES or not phrases or any(map(_is_cue, words[cue_index + 1 : phrases[0][0]])):
        return []
    scope_words = set(words[cue_index:stop])
    return phrases if DISJUNCTIONS & scope_words and "and" not in scope_words else phrases[:1]


def _ends_scope(words: Sequence[str], cue_index: int, index: int, current_phrase: list[int]) -> bool:
    """Return whether the word at `index`, which follows `current_phrase`, is outside the cue's scope."""
    cue = words[cue_index]
    word = words[index]
    if word not in (",", "and"):
        # The scope of "not a man in a red coat" includes the coat.
        negates_person = any(words[phrase_index] in PERSON_WORDS for phrase_index in current_phrase)
        return word in AFFIRMATIVE_OPENERS - {"with", "his", "her"} and not negates_person
    if _continues_disjunction(words, index):
        return False
    remaining_words = words[index + 1 :]
    if remaining_words[:1] == ["and"]:
        remaining_words = remaining_words[1:]
    next_item = list(takewhile(lambda item_word: item_word not in (",", "and", *SCOPE_TERMINATORS), remaining_words))
    openers = CLAUSE_OPENERS if cue == "not" and word == "and" else AFFIRMATIVE_OPENERS
    if not next_item or _is_cue(next_item[0]) or next_item[0] in openers:
        return True
    has_color = not {*COLOR_BY_WORD, *SHADE_BY_WORD}.isdisjoint(next_item)
    return (word == "," or has_color) if cue == "no" else (word == "," and has_color)


def _continues_disjunction(words: Sequence[str], start: int) -> bool:
    """Return whether the list that continues at `start` has an "or", as negated lists do, other than after a color."""
    terminators = SCOPE_TERMINATORS | AFFIRMATIVE_OPENERS | DIRECT_CUES - DISJUNCTIONS
    list_words = list(takewhile(lambda word: word not in terminators, words[start:]))
    return any(
        word in DISJUNCTIONS and list_words[index - 1] not in COLOR_BY_WORD for index, word in enumerate(list_words)
    )


def _find_subject_span(
    words: Sequence[str], cue_index: int, garment_spans: dict[int, range], scope_words: set[str]
) -> range | None:
    """Return the span of the garment that a following cue negates, as in "hat: no" and "his hat is not there"."""
    index = cue_index - 1
    while index >= 0 and words[index] in (*LINKING_VERBS, ",", ".", "can", "could"):
        index -= 1
    is_linked = words[cue_index - 1] not in (",", ".") or len(scope_words) == 1
    return garment_spans.get(index) if is_linked else None


def _parse_garment_absence(words: Sequence[str], cue_index: int, garment_spans: dict[int, range]) -> Negation | None:
    """Return the negation of the garment next to the cue, as in "lost his hat" and "his hat is missing"."""
    has_determiner = words[cue_index + 1 : cue_index + 2] in (["his"], ["her"], ["their"], ["a"], ["the"])
    start = cue_index + 1 + has_determiner
    for span in garment_spans.values():
        if span.start <= start < span.stop and PERSON_WORDS.isdisjoint(words[start : span.stop]):
            return Negation(range(cue_index, span.stop), [])
    subject_span = _find_subject_span(words, cue_index, garment_spans, {words[cue_index]})
    if subject_span is None or {"in", "wearing"} & set(words[max(0, subject_span.start - 2) : subject_span.start]):
        return None
    return Negation(range(subject_span.start, cue_index + 1), [])
