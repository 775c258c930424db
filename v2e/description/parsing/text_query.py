"""The accepted forms of a description, and a sentence whose negated words and ethnicity words are masked."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from v2e.description.parsing.ethnicity import find_ethnicity_indices
from v2e.description.parsing.negation import Negation, find_negations
from v2e.description.parsing.tokenizer import STOP_WORDS, tokenize_text
from v2e.errors import InvalidArgumentError

Description = str | Mapping[str, object] | Iterable[str]


class ParsedSentence(NamedTuple):
    words: list[str]  # all tokens
    masked_words: list[str]  # `words`, with "." for each negated word and "a" for each other ethnicity word
    negations: list[Negation]
    ethnicity_indices: set[int]

    @classmethod
    def from_text(cls, text: str) -> "ParsedSentence":
        words = tokenize_text(text)
        ethnicity_indices = find_ethnicity_indices(words)
        negations = list(find_negations(words))
        masked_words = ["a" if index in ethnicity_indices else word for index, word in enumerate(words)]
        for negation in negations:
            for index in negation.scope:
                masked_words[index] = "."
        return cls(words, masked_words, negations, ethnicity_indices)

    def get_unused_words(self, used_indices: Iterable[int]) -> list[str]:
        """Return the distinct words outside `used_indices`, in order. Stop words count only if they state ethnicity."""
        unused_indices = sorted(set(range(len(self.words))) - set(used_indices))
        unused_words = (
            self.words[index]
            for index in unused_indices
            if index in self.ethnicity_indices or self.words[index] not in STOP_WORDS
        )
        return list(dict.fromkeys(unused_words))

    def create_empty_query_error(self, advice: str) -> InvalidArgumentError:
        """Return the error for a sentence that has no searchable word. Its message ends with `advice`."""
        reasons = ["Ethnicity is not a search term."] if self.ethnicity_indices else []
        message = " ".join(["The description states nothing that can be searched for.", *reasons, advice])
        return InvalidArgumentError(message)


def format_description(description: Description) -> str:
    """Return `description` as text: a dict of attributes or a list of terms becomes comma-separated terms."""
    if isinstance(description, str):
        return description
    if isinstance(description, Mapping):
        return ",".join(
            f"{group}={value}"
            for group, values in description.items()
            for value in (values if isinstance(values, (list, tuple)) else [values])
            if value is not None
        )
    terms = list(description) if isinstance(description, Iterable) else [description]
    invalid_types = [type(term).__name__ for term in terms if not isinstance(term, str)]
    if invalid_types:
        raise InvalidArgumentError(
            f"`description` must be a string, a list of strings or a dict of attributes, got {invalid_types[0]}."
        )
    return ",".join(terms)
