import pytest
from hypothesis import given
from hypothesis import strategies as st

from v2e.data import agreid_format, peta_format
from v2e.data.datasets import market1501, uav_human
from v2e.description.attributes.vocabulary import AttributeVocabulary, ContradictionError
from v2e.description.parsing.attribute_extraction import extract_attributes
from v2e.description.ranking.text_ranker import TextQuery
from v2e.errors import InvalidArgumentError
from v2e.structures.attributes import AttributeSchema

AG_REID_GROUPS = {group: values[:-1] for group, values in agreid_format.ATTRIBUTE_GROUPS.items() if group != "ethnic"}
AG_REID = AttributeVocabulary(AttributeSchema.create_one_hot(AG_REID_GROUPS))
MARKET = AttributeVocabulary(AttributeSchema(tuple(market1501.ATTRIBUTE_BY_FIELD.values())))
PETA = AttributeVocabulary(peta_format.SCHEMA, peta_format.MULTI_VALUED_GROUPS)
UAV = AttributeVocabulary(AttributeSchema.create_one_hot(uav_human.ATTRIBUTE_GROUPS))


def build_text_query(description):
    return TextQuery.from_description(description, fits_context=lambda text: len(text.split()) <= 20)


@pytest.mark.parametrize(
    ("vocabulary", "description", "expected_terms", "expected_ignored"),
    [
        (MARKET, "A woman in a red jacket.", "gender=female upper_color=red", ""),
        (
            MARKET,
            "He wears a short-sleeved white T-shirt and blue jeans, near a dog",
            "upper_color=white lower_color=blue lower=pants lower_length=long sleeves=short gender=male",
            "near dog",
        ),
        (MARKET, "black backpack", "backpack=yes", "black"),
        (MARKET, "a man without a hat or a backpack", "gender=male hat=no backpack=no", ""),
        (MARKET, "a lady who isn\u2019t wearing a red hat", "gender=female", "not red hat"),
        (MARKET, "a missing girl dressed in black", "gender=female upper_color=black lower_color=black", "missing"),
        (MARKET, "an Asian man with long hair", "gender=male hair=long", "asian"),
        (
            AG_REID,
            "young man with a beard, an old coat and sneakers",
            "gender=male beard=on upper=coat feet=sportshoe age=young",
            "old",
        ),
        (AG_REID, "without backpack and hat", "bag!=backpack", "hat"),
        (AG_REID, "female, -hat", "gender=female head!=hat", ""),
        (AG_REID, "gender\u2260male, !head=hat", "gender!=male head!=hat", ""),
        (AG_REID, ["female", "hat"], "gender=female head=hat", ""),
        (
            PETA,
            "her sweater is black and her shoes are white",
            "upper_color=dark upper=sweater footwear_color=light footwear=shoes gender=female",
            "",
        ),
        (
            UAV,
            "man with a yellow backpack, in grey shorts",
            "gender=male backpack=yellow lower_color=gray lower_style=short",
            "",
        ),
    ],
)
def test_extract_attributes_finds_terms_in_sentence(vocabulary, description, expected_terms, expected_ignored):
    query = extract_attributes(description, vocabulary)
    assert [term.text for term in query.terms] == expected_terms.split()
    assert query.ignored_words == expected_ignored.split()


HAT_NEGATIONS = [
    "no hat",
    "No hat!",
    "without a hat",
    "w/o hat",
    "not wearing a hat",
    "isn't wearing any hat",
    "doesnt have a hat",
    "without backpack and hat",
    "no beard and hat",
    "no scarf, gloves or hat",
    "neither a scarf nor a hat",
    "-hat",
    "!hat",
    "without a scarf, gloves and a hat",
    "not carrying a bag or wearing a hat",
    "never wears a hat",
    "hat-less",
    "hat: no",
    "hat? No.",
    "his hat is missing",
    "he has lost his red hat",
    "he took off his hat",
    "a hood instead of a hat",
    "hat=no",
    "the hat is not there",
    "hat != yes",
    "lacking a hat",
    "minus the hat",
    "I can't see a hat",
    "hat: none",
    "hat=-1",
]


@pytest.mark.parametrize("negation", HAT_NEGATIONS)
def test_text_query_drops_negated_words(negation):
    query = build_text_query(f"man, {negation}")
    assert "hat" not in query.text
    assert any("hat" in word for word in query.ignored_words)


@pytest.mark.parametrize("negation", HAT_NEGATIONS)
def test_extract_attributes_never_inverts_negation(negation):
    for vocabulary, affirmed_term in ((MARKET, "hat=yes"), (AG_REID, "head=hat"), (PETA, "accessory=hat")):
        try:
            query = extract_attributes(f"man, {negation}", vocabulary)
        except InvalidArgumentError:
            assert "=" in negation
        else:
            term_texts = [term.text for term in query.terms]
            assert affirmed_term not in term_texts
            is_ignored = any("hat" in word for word in query.ignored_words)
            assert is_ignored or any("hat" in text or "none" in text for text in term_texts)


@pytest.mark.parametrize(
    ("description", "expected_text"),
    [
        ("a man without a hat, in a red coat", "man red coat"),
        ("no hat, red coat and blue jeans", "red coat blue jeans"),
        ("a woman with no bag and a green dress", "woman green dress"),
        ("not a coat but a hoodie", "hoodie"),
        ("a woman in a red jacket is missing", "woman red jacket"),
        ("missing child, off-white sleeveless top - blue shorts", "child white sleeveless top blue shorts"),
        ("a red, white, and blue shirt", "red white blue shirt"),
        ("a man in black, white shoes, black hair, skinny jeans", "man black white shoes black hair skinny jeans"),
        ("his coat is black. Woman nearby", "coat black woman nearby"),
        (
            {"gender": "female", "upper_color": "red", "lower": "jeans", "backpack": True, "hat": "no"},
            "female red top jeans backpack",
        ),
    ],
)
def test_text_query_keeps_affirmed_words(description, expected_text):
    assert build_text_query(description).text == expected_text


ETHNICITY_PHRASES = [
    "Asian man",
    "a black man",
    "White male",
    "a white or Asian male",
    "a black teenage man",
    "the man is white",
    "man, black, about 30",
    "black, male",
    "light-skinned man",
    "man with olive or tan skin",
    "Middle Eastern man",
    "a man of colour",
    "man with a dark complexion",
    "African-American man",
    "Chi\u00adnese man",
    "a man, his skin is brown",
    "a black young man",
    "Mexicans, a man",
    "\uff21\uff53\uff49\uff41\uff4e man",
    "IC3 male",
    "a brown-skinned, tall man",
]


@pytest.mark.parametrize("phrase", ETHNICITY_PHRASES)
def test_text_query_drops_ethnicity_words(phrase):
    query = build_text_query(f"{phrase}, in a red coat")
    assert set(query.text.split()) <= {"man", "male", "red", "coat", "teenage", "young", "tall", "about", "30"}
    assert query.text.endswith("red coat")
    assert query.ignored_words


@pytest.mark.parametrize("phrase", ETHNICITY_PHRASES)
def test_extract_attributes_drops_ethnicity_words(phrase):
    query = extract_attributes(f"{phrase}, in a red coat", MARKET)
    assert [term.text for term in query.terms] == ["gender=male", "upper_color=red"]


@pytest.mark.parametrize(
    ("description", "pattern"),
    [
        ("no hat", "states nothing"),
        ("asian", "Ethnicity"),
        ("race=white", "Ethnicity.*race=white"),
        (7, "`description`.*int"),
    ],
)
def test_text_query_rejects_unsearchable_description(description, pattern):
    with pytest.raises(InvalidArgumentError, match=pattern):
        build_text_query(description)


@pytest.mark.parametrize(
    ("description", "error_type", "pattern"),
    [
        ("sweatre", InvalidArgumentError, "Did you mean 'sweater'"),
        ("male, female", ContradictionError, "gender=male"),
        ("seen by the old mill", InvalidArgumentError, "only gender, hair"),
    ],
)
def test_extract_attributes_rejects_unsearchable_description(description, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        extract_attributes(description, PETA)


def test_text_query_reports_truncated_words_as_ignored():
    assert build_text_query("very " * 20 + "red coat").ignored_words == ["red", "coat"]


WORDS = st.sampled_from("no not a hat , . and or red man is black without missing his in - : = skin off".split())


@given(st.lists(WORDS | st.text(max_size=3), max_size=10).map(" ".join))
def test_arbitrary_text_is_parsed_or_rejected(text):
    for parse_text in (lambda: build_text_query(text).text, lambda: extract_attributes(text, MARKET).terms):
        try:
            assert parse_text()
        except InvalidArgumentError as error:
            assert str(error).endswith((".", "?"))
