"""The labeled features on which a ranker is fitted."""

from typing import NamedTuple

import numpy as np


class People(NamedTuple):
    """The features of N images, with their M binary attributes and their identities.

    Attributes:
        features: float32 [N, D], from any model.
        bits: the binary attributes [N, M], each 0.0 or 1.0.
        identities: the identity label of each image [N].
    """

    features: np.ndarray
    bits: np.ndarray
    identities: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "People":
        """Return the images at `indices`."""
        return People(*(array[indices] for array in self))

    def select_attributes(self, columns: np.ndarray) -> "People":
        """Return all images, with only the attributes in `columns`."""
        return self._replace(bits=self.bits[:, columns])

    def average_by_identity(self) -> "People":
        """Return one row for each identity, in sorted order, with the mean features and attributes of its images."""
        order = np.argsort(self.identities, kind="stable")
        identities, starts, counts = np.unique(self.identities[order], return_index=True, return_counts=True)
        features = np.add.reduceat(self.features[order], starts) / counts[:, None]
        attributes = np.add.reduceat(self.bits[order], starts) / counts[:, None]
        return People(features, attributes, identities)

    def build_queries(self) -> tuple[np.ndarray, np.ndarray]:
        """Build one query for each distinct attribute vector.

        Returns:
            The descriptions [Q, M], and a mask [Q, N] of the images whose attributes equal each description.
        """
        descriptions, query_indices = np.unique(self.bits, axis=0, return_inverse=True)
        return descriptions, np.arange(len(descriptions))[:, None] == query_indices.reshape(-1)
