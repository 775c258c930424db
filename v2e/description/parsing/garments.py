"""The lexicon of garments and colors, and the parser that attaches colors to their garments."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple


class BodyPart(StrEnum):
    WHOLE = "whole"
    UPPER = "upper"
    LOWER = "lower"
    FEET = "feet"
    HAIR = "hair"
    HEAD = "head"
    CARRIED = "carried"


# In the order of their stored embeddings.
EMBEDDED_BODY_PARTS = (BodyPart.WHOLE, BodyPart.UPPER, BodyPart.LOWER, BodyPart.FEET)


def _parse_synonyms(text: str) -> dict[str, str]:
    """Map each word of each line of `text` to the line's first word."""
    return {word: line.split()[0] for line in text.strip().splitlines() for word in line.split()}


COLOR_BY_WORD = _parse_synonyms("""
    black blackish
    white whitish ivory
    grey gray greyish grayish silver charcoal
    red reddish maroon burgundy crimson scarlet
    blue bluish blueish navy turquoise cyan aqua indigo
    green greenish olive teal lime mint
    yellow yellowish gold golden mustard
    pink pinkish magenta fuchsia salmon peach coral
    purple purplish violet lavender lilac
    brown brownish chocolate bronze
    orange rust
    beige tan khaki cream camel
""")
SHADE_BY_WORD = _parse_synonyms("dark darker darkish\nlight lighter lightish pale")
LOWER_TYPE_BY_NOUN = _parse_synonyms("""
    shorts bermudas cutoffs
    pants trousers slacks leggings sweatpants joggers chinos khakis capris tights
    jeans denims
    skirt miniskirt
    dress sundress gown
""")
_NOUNS_BY_BODY_PART = {
    BodyPart.UPPER: """shirt tshirt tee top tanktop blouse jacket coat overcoat raincoat parka anorak windbreaker
        blazer sweater jumper pullover hoodie hoody sweatshirt cardigan vest polo jersey tunic fleece camisole""",
    BodyPart.LOWER: " ".join([*LOWER_TYPE_BY_NOUN, "bottoms bottom"]),
    BodyPart.FEET: "shoes shoe sneakers trainers sandals boots heels flipflops flops flats loafers slippers footwear",
    BodyPart.HAIR: "hair haired ponytail",
    BodyPart.HEAD: "hat cap beanie helmet hood scarf headscarf glasses sunglasses mask beard",
    BodyPart.CARRIED: """backpack rucksack knapsack bag purse handbag satchel suitcase briefcase umbrella box socks
        belt tie""",
}
BODY_PARTS_BY_NOUN: dict[str, tuple[BodyPart, ...]] = {
    word: (body_part,) for body_part, words in _NOUNS_BY_BODY_PART.items() for word in words.split()
}
BODY_PARTS_BY_NOUN |= dict.fromkeys(
    ["dress", "sundress", "gown", "suit", "tracksuit", "uniform", "overalls", "outfit", "clothes", "clothing"],
    (BodyPart.UPPER, BodyPart.LOWER),
)
CONJUNCTIONS = {"and", "or", ","}
PHRASE_BOUNDARIES = {
    "a",
    "an",
    "the",
    "with",
    "wearing",
    "wears",
    "in",
    "on",
    "over",
    "under",
    "carrying",
    "holding",
    ".",
}
PHRASE_BOUNDARIES |= {"his", "her", "their", "has", "is", "are", "of"}
LINKING_VERBS = {"is", "are", "was", "were"}
MAX_MODIFIER_COUNT = 7


class Garment(NamedTuple):
    noun_index: int  # in the sentence's words
    noun: str
    body_parts: tuple[BodyPart, ...]
    color_by_index: dict[int, str]  # "dark" or "light" only if the garment has no other color
    modifier_indices: range  # of the words that describe the garment


def find_garments(words: Sequence[str]) -> Iterator[Garment]:
    """Yield the garments in tokenized text, as in "a red and white shirt", "her coat is red" or "dressed in black"."""
    used_indices: set[int] = set()
    for index, noun in enumerate(words):
        next_word = words[index + 1] if index + 1 < len(words) else ""
        starts_compound = next_word in BODY_PARTS_BY_NOUN and noun in ("dress", "polo", "top", "tee", "suit", "tie")
        if noun in BODY_PARTS_BY_NOUN and not starts_compound:
            modifier_indices = _find_preceding_modifiers(words, index, used_indices)
            if next_word in LINKING_VERBS and not _extract_colors(words, modifier_indices):
                modifier_indices = _find_color_span(words, index + 2) or modifier_indices
            used_indices.update([index, *modifier_indices])
            colors = _extract_colors(words, modifier_indices)
            yield Garment(index, noun, BODY_PARTS_BY_NOUN[noun], colors, modifier_indices)
    # Colors without a noun, as in "wearing all black", describe both the upper and the lower body.
    for index, word in enumerate(words):
        span = _find_color_span(words, index + 1 + (words[index + 1 : index + 2] == ["all"]))
        ends_phrase = span.stop == len(words) or words[span.stop] in PHRASE_BOUNDARIES | CONJUNCTIONS
        if word in ("in", "wearing") and span and ends_phrase and used_indices.isdisjoint(span):
            yield Garment(index, "clothes", (BodyPart.UPPER, BodyPart.LOWER), _extract_colors(words, span), span)


def _find_preceding_modifiers(words: Sequence[str], noun_index: int, used_indices: set[int]) -> range:
    start = noun_index
    while start > max(0, noun_index - MAX_MODIFIER_COUNT):
        if start - 1 in used_indices or words[start - 1] in PHRASE_BOUNDARIES:
            break
        # A conjunction may join a garment's colors, but does not join the garment to the preceding phrase.
        if words[start - 1] in CONJUNCTIONS and not (
            start > 1 and words[start - 2] in {*COLOR_BY_WORD, *SHADE_BY_WORD, *CONJUNCTIONS, "sleeved", "sleeve"}
        ):
            break
        start -= 1
    return range(start, noun_index)


def _find_color_span(words: Sequence[str], start: int) -> range:
    """Return the indices of the consecutive colors and shades from `start`, and of any "and" between them."""
    stop = start
    while stop < len(words) and (words[stop] in COLOR_BY_WORD or words[stop] in SHADE_BY_WORD or words[stop] == "and"):
        stop += 1
    while stop > start and words[stop - 1] == "and":
        stop -= 1
    return range(start, stop)


def _extract_colors(words: Sequence[str], indices: range) -> dict[int, str]:
    """Return the canonical colors at `indices`, or the shades if there is no color."""
    colors = {index: COLOR_BY_WORD[words[index]] for index in indices if words[index] in COLOR_BY_WORD}
    return colors or {index: SHADE_BY_WORD[words[index]] for index in indices if words[index] in SHADE_BY_WORD}
