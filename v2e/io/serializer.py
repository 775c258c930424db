"""Maps dataclass fields to the keys in files and public JSON, so that renaming a field changes no stored key."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any


class Serializer[Record]:
    """Converts instances of one dataclass to and from dicts with fixed keys. Values are neither copied nor converted.

    Args:
        record_type: the dataclass.
        **keys: `field_name="stored key"` for every field, in output order. `None` marks a field that is not stored.

    Raises:
        TypeError: if `keys` does not name exactly the fields of `record_type`, or maps two fields to one key.

    Example:
        Serializer(Point, color="colour", cache=None).to_dict(Point(color="red"))  # {"colour": "red"}
    """

    def __init__(self, record_type: type[Record], /, **keys: str | None) -> None:
        field_names = {field.name for field in fields(record_type)}  # type: ignore[arg-type]
        if mismatched_names := sorted(field_names ^ keys.keys()):
            raise TypeError(f"The serializer and the fields of {record_type.__name__} differ in {mismatched_names}.")
        stored_keys = [key for key in keys.values() if key is not None]
        if len(set(stored_keys)) < len(stored_keys):
            raise TypeError(f"The serializer of {record_type.__name__} has duplicate keys: {stored_keys}.")
        self.record_type = record_type
        self.key_by_field = keys
        self.field_by_key = {key: name for name, key in keys.items() if key is not None}

    def extend[Subclass](self, subclass: type[Subclass], /, **keys: str | None) -> "Serializer[Subclass]":
        """Return a serializer for `subclass`, given the `keys` of the fields that it adds."""
        return Serializer(subclass, **self.key_by_field, **keys)

    def to_dict(self, record: Record) -> dict[str, Any]:
        """Return the stored fields of `record` by key."""
        return {key: getattr(record, name) for key, name in self.field_by_key.items()}

    def from_dict(self, values: Mapping[str, Any], /, **unstored_fields: Any) -> Record:
        """Return a record with `values` by key and `unstored_fields` by field name. Other fields keep their defaults.

        Raises:
            TypeError: if `values` has an unknown key, or lacks the key of a field that has no default.
        """
        if unknown_keys := sorted(values.keys() - self.field_by_key.keys()):
            raise TypeError(f"{self.record_type.__name__} has no field for the stored keys {unknown_keys}.")
        stored_fields = {self.field_by_key[key]: value for key, value in values.items()}
        return self.record_type(**stored_fields, **unstored_fields)
