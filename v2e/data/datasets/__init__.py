"""Dataset readers, and the training and test sets of a run. Importing this package registers them with fast-reid."""

from v2e.data.datasets import agreid_v1, agreid_v2, cargo, market1501, peta, uav_human  # noqa: F401
from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample
from v2e.data.datasets.build import includes_public_dataset, load_protocols, load_test_sets, load_training_set
from v2e.data.datasets.containers import TestSet, TrainingSet

__all__ = [
    "AttributeLabels",
    "ReIDDataset",
    "Sample",
    "TestSet",
    "TrainingSet",
    "includes_public_dataset",
    "load_protocols",
    "load_test_sets",
    "load_training_set",
]
