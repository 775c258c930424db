from dataclasses import dataclass

import pytest

from v2e.io.serializer import Serializer


@dataclass
class Point:
    color: str
    size: int = 1
    cache: object = None


@dataclass
class LabeledPoint(Point):
    label: str = ""


SERIALIZER = Serializer(Point, size="size", color="colour", cache=None)


def test_to_dict_uses_the_declared_keys_in_the_declared_order():
    assert list(SERIALIZER.to_dict(Point("red", 2, "cached")).items()) == [("size", 2), ("colour", "red")]


def test_from_dict_takes_stored_keys_unstored_fields_and_defaults():
    assert SERIALIZER.from_dict({"colour": "red"}, cache="cached") == Point("red", 1, "cached")


def test_from_dict_rejects_unknown_key():
    with pytest.raises(TypeError, match="weight"):
        SERIALIZER.from_dict({"colour": "red", "weight": 3})


def test_extend_appends_the_keys_of_a_subclass():
    values = SERIALIZER.extend(LabeledPoint, label="name").to_dict(LabeledPoint("red", label="a"))
    assert list(values.items()) == [("size", 1), ("colour", "red"), ("name", "a")]


@pytest.mark.parametrize(
    ("keys", "expected_name"),
    [
        ({"color": "colour", "size": "size"}, "cache"),
        ({"color": "colour", "size": "size", "cache": None, "weight": "weight"}, "weight"),
        ({"color": "size", "size": "size", "cache": None}, "duplicate"),
    ],
)
def test_constructor_rejects_missing_field_unknown_field_and_duplicate_key(keys, expected_name):
    with pytest.raises(TypeError, match=expected_name):
        Serializer(Point, **keys)
