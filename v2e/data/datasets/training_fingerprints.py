"""Fingerprints of a model's training images and identities, for detecting train/test leakage."""

from collections import Counter

import numpy as np

from v2e.data.datasets.base import ReIDDataset
from v2e.data.datasets.build import VALIDATION_SET_NAME
from v2e.data.datasets.containers import TestSet, TrainingSet
from v2e.data.datasets.custom.base import CustomDataset
from v2e.utils.hashing import compute_text_fingerprints


def compute_training_fingerprints(training_set: TrainingSet, previous_fingerprints: bytes = b"") -> bytes:
    """Return the sorted uint64 fingerprints of the images and identities, merged with those of the initial weights."""
    source_by_identity = {sample.identity: training_set.get_source(sample) for sample in training_set.samples}
    qualified_identities = [
        _qualify_identity(source, source.strip_training_prefix(str(identity).partition("/")[2]))
        for identity, source in source_by_identity.items()
        if isinstance(source, ReIDDataset)
    ]
    fingerprints = [
        np.frombuffer(previous_fingerprints, "<u8"),
        training_set.fingerprints,
        compute_text_fingerprints(qualified_identities),
    ]
    return np.unique(np.concatenate(fingerprints)).tobytes()


def find_trained_identities(test_set: TestSet, training_fingerprints: bytes) -> list[str]:
    """Return the identities of `test_set` whose label or images are in `compute_training_fingerprints`' result."""
    fingerprints = np.frombuffer(training_fingerprints, "<u8")
    reader = test_set.reader
    identities = np.array([str(sample.identity) for sample in test_set.samples])
    image_counts = Counter(identities.tolist())
    is_trained_image = np.isin(test_set.fingerprints, fingerprints) & (test_set.fingerprints != 0)  # 0: unreadable
    trained_image_counts = Counter(identities[is_trained_image].tolist())
    # A public benchmark's official split may contain a few duplicate images, and must still be scored.
    max_overlap_fraction = 0 if isinstance(reader, CustomDataset) else 0.5
    trained_identities = {
        identity
        for identity, count in trained_image_counts.items()
        if count > max_overlap_fraction * image_counts[identity]
    }
    if reader is not None and reader.has_verified_split and test_set.name != VALIDATION_SET_NAME:
        label_fingerprints = compute_text_fingerprints(_qualify_identity(reader, identity) for identity in image_counts)
        is_trained_label = np.isin(label_fingerprints, fingerprints)
        trained_identities |= {identity for identity, is_trained in zip(image_counts, is_trained_label) if is_trained}
    return sorted(trained_identities)


def _qualify_identity(reader: ReIDDataset, identity: str) -> str:
    return f"{reader.identity_namespace}/{identity}"
