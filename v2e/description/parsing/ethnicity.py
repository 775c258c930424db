"""Detects the words that state ethnicity, nationality or skin color, so that none of them is passed to a model."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from v2e.description.parsing.garments import BODY_PARTS_BY_NOUN, COLOR_BY_WORD, SHADE_BY_WORD
from v2e.description.parsing.tokenizer import PERSON_WORDS, PUNCTUATION

ETHNICITY_PATTERN = re.compile(r"ethnic|nationalit|complexion|complected|skin(?!ny)|(?<![a-z])rac(e|ial)(?![a-z])")
ORIGIN_WORDS = set(
    """
    aboriginal afghan africa african albanian algerian american amerindian anglo angolan arab arabian arabic
    argentine argentinian armenian aryan asia asian asiatic australian austrian bame bangladeshi bedouin belgian
    bengali berber bipoc biracial bolivian bosnian brazilian british bulgarian burmese cambodian cameroonian
    canadian caribbean caucasian caucasoid chicana chicano chilean china chinese colombian congolese creole croatian
    cuban czech danish desi dominican dutch ecuadorian egyptian emirati english eritrean eskimo ethiopian eurasian
    europe european filipina filipino finnish foreign foreigner french german ghanaian greek guatemalan gypsy
    haitian hindu hispanic hmong honduran hungarian immigrant india indian indigenous indonesian inuit iranian iraqi
    irish islander israeli italian jamaican japan japanese jew jewish jordanian kazakh kenyan korea korean kurd
    kurdish laotian latin latina latino latinx lebanese libyan lithuanian malay malaysian maori mediterranean
    melanesian mestiza mestizo mexican mexico migrant mongolian mongoloid moroccan mulatto multiracial muslim native
    negro negroid nepalese nepali nigerian nordic norwegian oriental pakistani palestinian pashtun persian peruvian
    poc polish polynesian portuguese punjabi rican roma romani romanian russian salvadoran samoan saudi scandinavian
    scottish semitic senegalese serbian sikh singaporean slav slavic slovak somali somalian spanish lankan sudanese
    swarthy swedish swiss syrian taiwanese tamil thai tibetan tongan tunisian turk turkish ugandan ukrainian uyghur
    uzbek venezuelan vietnamese welsh yemeni zimbabwean zulu nonwhite whites blacks descent ancestry heritage ebony
    """.split()
)
ORIGIN_MODIFIERS = set(
    """
    afro east eastern west western north northern south southern southeast central middle far pacific puerto sri sub
    saharan mixed
    """.split()
)
SKIN_TONES = set(
    """
    black white brown yellow red dark darker light lighter pale fair tan tanned olive caramel medium coloured
    colored
    """.split()
)
PERSON_MODIFIERS = set(
    """
    young younger old older elderly middle aged teenage teenaged adult tall short thin slim skinny heavy heavyset
    fat large big small little bald headless looking or and possibly maybe probably year years
    """.split()
)
LINKING_WORDS = set(
    """
    is was are were s be to looks looked appears appeared seems seemed probably possibly maybe not a an of as
    described
    """.split()
)
# After a color, these words show that no noun follows it. "" is the end of the text.
_PHRASE_TERMINATORS = {
    *("", "with", "in", "wearing", "wears", "has", "is", "a", "an", "the", "but", "about", "aged", "looking"),
    *PUNCTUATION,
    *PERSON_WORDS,
}


def is_ethnicity(name: str) -> bool:
    """Return whether a word or an attribute group's `name` refers to ethnicity, nationality, race or skin."""
    return ETHNICITY_PATTERN.search(name.casefold()) is not None


def is_origin(word: str) -> bool:
    """Return whether the lowercase `word` names a specific ethnicity, nationality or religion."""
    ascii_word = normalize("NFKD", word).encode("ascii", "ignore").decode()
    return (
        ascii_word in ORIGIN_WORDS
        or ascii_word.removesuffix("s") in ORIGIN_WORDS
        or bool(re.fullmatch(r"ic[1-6]|\w{3,}(asian|american)", ascii_word))
    )


def find_ethnicity_indices(words: Sequence[str]) -> set[int]:
    """Return the indices of the `words` that state ethnicity, including their modifiers and skin tones."""
    indices = {index for index, word in enumerate(words) if is_origin(word) or is_ethnicity(word)}
    for index, word in enumerate(words):
        previous_word = words[index - 1] if index else ""
        if (previous_word, word) in (("middle", "eastern"), ("middle", "east"), ("of", "color"), ("of", "colour")):
            indices |= {index - 1, index}
    for index in sorted(indices):
        accepts_tone = is_ethnicity(words[index])
        modifiers = ORIGIN_MODIFIERS | (SKIN_TONES | {"or", "very"} if accepts_tone else set())
        indices.update(_find_adjacent_span(words, index, -1, modifiers))
        if accepts_tone and not words[index].endswith("ed"):  # "her skin is dark", "skin color: black"
            predicate_words = SKIN_TONES | LINKING_WORDS | {"or", "very", "tone", "color", "colour", ","}
            for tone_index in _find_adjacent_span(words, index, 1, predicate_words):
                if words[tone_index] in SKIN_TONES and not _modifies_object(words, tone_index):
                    indices.add(tone_index)
    return indices | {
        index for index, word in enumerate(words) if word in SKIN_TONES and _modifies_person(words, index)
    }


def _find_adjacent_span(words: Sequence[str], index: int, step: int, allowed_words: set[str]) -> list[int]:
    """Return the indices of the consecutive `allowed_words` after `index` (`step` 1) or before it (`step` -1)."""
    span = []
    index += step
    while 0 <= index < len(words) and words[index] in allowed_words:
        span.append(index)
        index += step
    return span


def _find_nearest_word(words: Sequence[str], index: int, step: int, skipped_words: set[str]) -> str:
    """Return the next word in direction `step` that is not in `skipped_words`, a number or an origin, or else ""."""
    index += step
    while 0 <= index < len(words):
        word = words[index]
        if not (word in skipped_words or word[0].isdigit() or is_origin(word)):
            return word
        index += step
    return ""


def _modifies_object(words: Sequence[str], index: int) -> bool:
    """Return whether the color at `index` is followed by a noun such as a garment, and not by the clause's end."""
    next_word = _find_nearest_word(words, index, 1, {*COLOR_BY_WORD, *SHADE_BY_WORD, "or", "and"})
    return next_word not in _PHRASE_TERMINATORS


def _modifies_person(words: Sequence[str], index: int) -> bool:
    """Return whether the color at `index` describes a person: "a black teenage boy", "he is white", "male, black"."""
    previous_word = _find_nearest_word(words, index, -1, SKIN_TONES | {"all", "or", "and"})
    if previous_word in ("in", "wearing", "wears", "wore"):
        return False
    next_noun = _find_nearest_word(words, index, 1, SKIN_TONES | PERSON_MODIFIERS | {","})
    if next_noun in PERSON_WORDS - {"he", "she", "they", "who"}:
        # The exception is a garment's predicate, as in "the coat is black, man".
        previous_noun = _find_nearest_word(words, index, -1, SKIN_TONES | LINKING_WORDS - {"a", "an"})
        return previous_noun not in BODY_PARTS_BY_NOUN or words[index + 1] != ","
    subject = _find_nearest_word(words, index, -1, SKIN_TONES | LINKING_WORDS | PERSON_MODIFIERS | {","})
    if subject not in PERSON_WORDS and (
        subject not in ("", ".") or _find_nearest_word(words, index, 1, {",", "and"}) in COLOR_BY_WORD
    ):
        return False
    return not _modifies_object(words, index)
