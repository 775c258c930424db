import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_peta import sample_labels

from v2e.data.peta_format import DISTINCT_GROUPS, SCHEMA, encode_labels, read_label_file
from v2e.errors import FileFormatError


def get_attribute_names(*labels):
    values = encode_labels([label.lower() for label in labels])
    return {name for name, is_set in zip(SCHEMA.names, values) if is_set}


def test_schema_has_44_attributes_of_which_34_are_distinct():
    assert [len(columns) for columns in SCHEMA.columns_by_group.values()] == [2, 3, 2, 4, 3, 5, 3, 4, 5, 3, 2, 4, 4]
    assert sum(len(SCHEMA.columns_by_group[group]) for group in DISTINCT_GROUPS) == 34


def test_encode_labels_maps_whole_labels_as_in_table_2():
    assert get_attribute_names("lowerBodyShortSkirt") == {"lower=skirt"}
    assert get_attribute_names("lowerBodyShorts", "hairShort") == {"lower=shorts", "hair=short"}
    assert get_attribute_names("upperBodyPurple", "upperBodyGrey") == {"upper_color=dark", "upper_color=light"}
    assert get_attribute_names("footwearBlue", "lowerBodyBlue") == {"footwear_color=dark", "lower_color=blue"}
    assert get_attribute_names("personalLess30", "carryingNothing") == set()


@given(
    st.integers(0, 999), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from([" ", "\t", ";", ",  "]), st.booleans()
)
def test_read_label_file_ignores_formatting(tmp_path_factory, seed, line_ending, delimiter, is_uppercase):
    rng = np.random.default_rng(seed)
    path = tmp_path_factory.getbasetemp() / "Label.txt"
    labels_by_identity = {str(identity): sample_labels(rng) for identity in rng.permutation(50)[:4]}
    lines = [delimiter.join([identity.zfill(4), *labels]) for identity, labels in labels_by_identity.items()]
    text = (line_ending * 2).join(lines)
    path.write_bytes((text.upper() if is_uppercase else text).encode("utf-8-sig"))
    assert read_label_file(path) == {identity: frozenset(labels) for identity, labels in labels_by_identity.items()}


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("1 hairShort\n1 hairLong", "line 2.*identity 1"),
        ("1 hairShort 2 hairLong", "line 1.*label '2'"),
        ("1 hairShort\n2 hairShrot", "'hairshrot'.*'hairshort'"),
        ("1 hairShort\n2", "line 2.*'2'"),
        ("\n", "no labels"),
    ],
)
def test_read_label_file_rejects_malformed_file(tmp_path, text, pattern):
    (tmp_path / "Label.txt").write_text(text)
    with pytest.raises(FileFormatError, match=f"Label.txt.*{pattern}"):
        read_label_file(tmp_path / "Label.txt")
