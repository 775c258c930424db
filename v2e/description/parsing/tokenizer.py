"""Splits a description into lowercase words and punctuation, and lists the stop words and the words for a person."""

import re
from unicodedata import category, normalize

from v2e.errors import InvalidArgumentError

MAX_CHARACTERS = 2000
MALE_WORDS = {"man", "men", "male", "males", "boy", "boys", "guy", "guys", "gentleman", "lad"}
FEMALE_WORDS = {"woman", "women", "female", "females", "girl", "girls", "lady", "ladies"}
PERSON_WORDS = (
    MALE_WORDS
    | FEMALE_WORDS
    | set(
        """
    person people pedestrian individual adult child children kid teen teenager youth toddler baby suspect subject
    hiker walker runner cyclist worker student tourist someone somebody anyone he she they who couple fellow dude
    gal grandmother grandfather mother father son daughter victim patient m f
    """.split()
    )
)
PUNCTUATION = {",", "."}
# Function words and filler verbs, which are never reported as ignored.
STOP_WORDS = PUNCTUATION | set(
    """
    a an the is are was were has have had he she his her him they their this that it its s also pair of on in with
    and to be appears seems wearing wears wear worn wore dressed coloured colored color colour as while some there
    which who but or
    """.split()
)
# (pattern, replacement), applied in order.
_NORMALIZATION_RULES = (
    (r"\b(can ?not|can['\u2019]?t)\b", "can not"),
    (r"n['\u2019]t\b|(?<=\bis)nt\b|(?<=\bwas|\bdid|\bhas|\bare)nt\b|(?<=\bdoes)nt\b|(?<=\bdo)nt\b", " not"),
    (r"\bw/o(ut)?\b|\bwith out\b", "without"),
    (r"\b(instead of|rather than|other than|apart from|anything but|everything but|as opposed to|free of)\b", "except"),
    (r"\b(t|tee)[ -]?shirts?\b", "tshirt"),
    (
        r"\b(back|hand|pony|flip|sun|mini|tank|sweat|rain)[ -]"
        r"(pack|bag|tail|flops|glasses|skirt|top|shirt|pants|coat)\b",
        r"\1\2",
    ),
    (r"\boff[ -]white\b", "white"),
    (r"(?<=\w)-(less|free)\b", "less"),
    (r"(?:^|(?<=[\s,;(]))[-\u2212\u2013!~](?=[^\W\d])|\u00ac|\u2260|<>|[!/]=", " not "),
    (r"\s[-\u2013\u2014]+\s|[:()]", " , "),
    (r"[;!?\n\r]", " . "),
    (r"&|\+", " and "),
    (r"/", " or "),
)


def sanitize_text(text: str) -> str:
    """Validate the length of `text`, and remove invisible characters, such as soft hyphens, that could hide a word."""
    if len(text) > MAX_CHARACTERS:
        raise InvalidArgumentError(
            f"A description may have {MAX_CHARACTERS:,} characters at most, but this one has {len(text):,}."
        )
    return "".join(character for character in normalize("NFKC", text) if category(character) not in ("Cf", "Cs"))


def tokenize_text(text: str) -> list[str]:
    """Return the lowercase words of `text`, and its clause punctuation as "," and "."."""
    text = sanitize_text(text).casefold()
    for pattern, replacement in _NORMALIZATION_RULES:
        text = re.sub(pattern, replacement, text)
    return re.findall(r"[^\W_]+|[,.]", text)
