"""The meaning of each column of an attribute vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Attribute(NamedTuple):
    """A binary attribute, which is 1 if `group` has `value`.

    Attributes:
        group: the categorical variable, such as "hair".
        value: its value, such as "long".
        negative_value: the value that 0 stands for, if this one attribute encodes a two-valued group.
    """

    group: str
    value: str
    negative_value: str = ""

    @property
    def name(self) -> str:
        """The text "group=value"."""
        return f"{self.group}={self.value}"


@dataclass(frozen=True)
class AttributeSchema:
    """The binary attributes of a dataset or a model.

    Attributes:
        attributes: the attribute of each of the M columns.
    """

    attributes: tuple[Attribute, ...]

    def __len__(self) -> int:
        return len(self.attributes)

    @property
    def names(self) -> list[str]:
        """The text "group=value" of each column."""
        return [attribute.name for attribute in self.attributes]

    @cached_property
    def columns_by_group(self) -> dict[str, np.ndarray]:
        """The column indices of each group's attributes."""
        groups = [attribute.group for attribute in self.attributes]
        return {group: np.flatnonzero(np.array(groups) == group) for group in dict.fromkeys(groups)}

    def select_columns(self, columns: Iterable[int]) -> "AttributeSchema":
        """Return a schema of only `columns`, in their order."""
        return AttributeSchema(tuple(self.attributes[column] for column in columns))

    def sum_by_group(self, values: Iterable[Any]) -> dict[str, Any]:
        """Return the sum of `values`, one number or array per column, within each group."""
        sums: dict[str, Any] = {}
        for attribute, value in zip(self.attributes, values, strict=True):
            sums[attribute.group] = sums.get(attribute.group, 0) + value
        return sums

    def encode_values(self, values: dict[str, str]) -> np.ndarray:
        """Return float32 [M] for `values` by group: 1, 0, or NaN in the columns of a group that `values` lacks."""
        return np.array(
            [values[group] == value if group in values else np.nan for group, value, _ in self.attributes], np.float32
        )

    def to_rows(self) -> list[list[str]]:
        """Return the stored layout: [group, value, negative value] for each column."""
        return [list(attribute) for attribute in self.attributes]

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[str]]) -> "AttributeSchema":
        """Invert `to_rows`. A row may omit its negative value."""
        return cls(tuple(Attribute(*row) for row in rows))

    @classmethod
    def create_one_hot(cls, groups: Mapping[str, Sequence[str]]) -> "AttributeSchema":
        """Return a schema with one column for each value of each of `groups`."""
        return cls.from_rows((group, value) for group, values in groups.items() for value in values)
