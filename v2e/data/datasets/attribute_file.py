"""Reads the MATLAB attribute files of Market-1501 and AG-ReID."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io

from v2e.errors import DatasetError, FileFormatError, format_truncated_list


class AttributeFile:
    """A struct with `train` and `test` partitions. Each has one field per attribute, and identities in `image_index`.

    Fields are read by name, because Market-1501's two partitions order them differently.
    """

    def __init__(self, candidate_paths: Sequence[Path], struct_name: str, download_url: str) -> None:
        self.path = next((path for path in candidate_paths if path.is_file()), candidate_paths[0])
        if not self.path.is_file():
            raise DatasetError(f"The attribute file {self.path} is missing. Get it from {download_url}.")
        try:
            struct = scipy.io.loadmat(self.path, simplify_cells=True)[struct_name]
            partitions = [
                {field: np.atleast_1d(values) for field, values in struct[name].items()} for name in ("train", "test")
            ]
            self.identities = [int(identity) for partition in partitions for identity in partition.pop("image_index")]
            self.columns = {
                field: np.concatenate([partition[field] for partition in partitions]) for field in partitions[0]
            }
        except Exception as error:  # SciPy raises many exception types for a corrupt file
            raise FileFormatError(
                f"{self.path} has no readable {struct_name!r} struct ({error!r}). Get it from {download_url}."
            ) from None

    def read_binary_fields(self, fields: Sequence[str]) -> dict[int, np.ndarray]:
        """Return each identity's bool [M] for `fields`, in which 1 means no and 2 means yes."""
        invalid_fields = [field for field in fields if not self._has_valid_codes(field, 2)]
        if invalid_fields:
            raise FileFormatError(
                f"{self.path}: expected a 1 or a 2 for every identity in {format_truncated_list(invalid_fields)}."
            )
        return dict(zip(self.identities, np.stack([self.columns[field] == 2 for field in fields], axis=1)))

    def read_categorical_field(self, field: str, category_count: int) -> dict[int, np.ndarray]:
        """Return each identity's one-hot bool [category_count] for `field`, whose codes start at 1."""
        if not self._has_valid_codes(field, category_count):
            raise FileFormatError(f"{self.path}: expected 1 to {category_count} for every identity in {field}.")
        return dict(zip(self.identities, self.columns[field][:, None] == np.arange(1, category_count + 1)))

    def _has_valid_codes(self, field: str, category_count: int) -> bool:
        column = self.columns.get(field, np.empty(0))
        return column.shape == (len(self.identities),) and bool(np.isin(column, range(1, category_count + 1)).all())
