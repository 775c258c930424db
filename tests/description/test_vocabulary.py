import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from v2e.data import agreid_format, peta_format
from v2e.data.datasets import market1501, uav_human
from v2e.description.attributes.vocabulary import AttributeVocabulary, ContradictionError
from v2e.errors import InvalidArgumentError
from v2e.structures.attributes import AttributeSchema

AG_REID_GROUPS = {group: values[:-1] for group, values in agreid_format.ATTRIBUTE_GROUPS.items() if group != "ethnic"}
AG_REID = AttributeVocabulary(AttributeSchema.create_one_hot(AG_REID_GROUPS))
MARKET = AttributeVocabulary(AttributeSchema(tuple(market1501.ATTRIBUTE_BY_FIELD.values())))
PETA = AttributeVocabulary(peta_format.SCHEMA, peta_format.MULTI_VALUED_GROUPS)
CUSTOM = AttributeVocabulary(
    AttributeSchema.create_one_hot({"size": ["s", "xs", "1.5", "15"], "print": ["black", "black and white"]})
)
UAV = AttributeVocabulary(AttributeSchema.create_one_hot(uav_human.ATTRIBUTE_GROUPS))


@pytest.mark.parametrize(
    ("vocabulary", "description", "expected_terms"),
    [
        (AG_REID, " Gender = Woman ;UPPER: T-Shirt,", "gender=female upper=tshirt"),
        (AG_REID, "hair colour=grey, upper=cardigan, lower=leggings", "haircolor=gray upper=cardiga lower=leggins"),
        (AG_REID, "man, ponytail and sunglasses, beard", "gender=male hairstyle=horsetail glasses=sun beard=on"),
        (AG_REID, "long hair, black hair, shorts, no beard", "hairstyle=long haircolor=black lower=shorts beard=off"),
        (AG_REID, "backpack=yes, glasses=yes, head=none", "bag=backpack glasses!=off head=none"),
        (AG_REID, "not hoodie, lower!=jeans, feet=not boots", "upper!=hoodie lower!=jeans feet!=boots"),
        (AG_REID, "female, age=not sure, upper=?, bag=unknown, female", "gender=female"),
        (AG_REID, {"gender": "F", "beard": False, "age": None}, "gender=female beard=off"),
        (MARKET, "male, no hat, handbag, red top", "gender=male hat=no handbag=yes upper_color=red"),
        (MARKET, "lower=skirt, short sleeves, blue pants", "lower=dress sleeves=short lower_color=blue"),
        (PETA, {"accessory": ["hat", "sunglasses"]}, "accessory=hat accessory=sunglasses"),
        (PETA, "no sleeves, carrying=Messenger Bag", "sleeves=sleeveless carrying=messenger_bag"),
        (CUSTOM, "size=?, and print=black", "print=black"),
        (UAV, "backpack=red, no hat", "backpack=red hat=none"),
    ],
)
def test_parse_terms_accepts_common_spellings(vocabulary, description, expected_terms):
    assert [term.text for term in vocabulary.parse_terms(description)] == expected_terms.split()


@pytest.mark.parametrize("vocabulary", [AG_REID, MARKET, PETA, UAV, CUSTOM])
def test_parse_terms_round_trips_every_listed_term(vocabulary):
    for group, values in vocabulary.get_values_by_group().items():
        for value in values:
            text = f"{group}={value}"
            assert [term.text for term in vocabulary.parse_terms(text)] == [text]


def test_encode_terms_sets_only_stated_columns():
    labels = MARKET.encode_terms(MARKET.parse_terms("male, hat"))
    assert labels[0] == 0
    assert labels[5] == 1
    assert np.isnan(labels).sum() == 24


@pytest.mark.parametrize(
    ("vocabulary", "description", "pattern"),
    [
        (AG_REID, "upper=hodie", "Did you mean 'hoodie'"),
        (AG_REID, "gendr=male", "Did you mean 'gender'"),
        (AG_REID, "sweatre", "Did you mean 'sweater'"),
        (AG_REID, "suit", "upper=suit or lower=suit"),
        (AG_REID, "black", "'black'.*haircolor=black"),
        (AG_REID, "ethnic=white", "Ethnicity.*ethnic=white"),
        (MARKET, "male, Race: any", "Ethnicity.*race: any"),
        (MARKET, "asian man", "Ethnicity.*asian man"),
        (AG_REID, " , age=?", "states nothing"),
        pytest.param(AG_REID, "no " * 5000, "2,000 characters", id="too-long"),
    ],
)
def test_parse_terms_rejects_invalid_description(vocabulary, description, pattern):
    with pytest.raises(InvalidArgumentError, match=pattern):
        vocabulary.parse_terms(description)


@pytest.mark.parametrize(
    ("vocabulary", "description", "pattern"),
    [
        (AG_REID, "male, female", "'gender=male' and 'gender=female'"),
        (AG_REID, "upper=coat, not coat", "'upper=coat' and 'upper!=coat'"),
        (AG_REID, "head=none, hat", "'head=none' and 'head=hat'"),
        (AG_REID, "beard!=on, beard!=off", "every value of beard"),
        (MARKET, "gender=male, gender=female", "'gender=male' and 'gender=female'"),
        (MARKET, "upper_color=red, upper_color=blue", "'upper_color=red' and 'upper_color=blue'"),
        (PETA, "hair=long, hair=bald", "'hair=long' and 'hair=bald'"),
    ],
)
def test_parse_terms_rejects_contradiction(vocabulary, description, pattern):
    with pytest.raises(ContradictionError, match=pattern):
        vocabulary.parse_terms(description)


WORDS = st.sampled_from(["no ", "not ", "=", "!=", ":", ",", " ", "hat", "hair", "long", "none", "yes", "bag", "?"])


@given(st.sampled_from([AG_REID, MARKET, PETA, UAV]), st.lists(WORDS | st.text(max_size=3), max_size=8).map("".join))
def test_parse_terms_rejects_or_round_trips_arbitrary_text(vocabulary, text):
    try:
        terms = vocabulary.parse_terms(text)
    except InvalidArgumentError:
        return
    assert vocabulary.parse_terms(", ".join(term.text for term in terms)) == terms
