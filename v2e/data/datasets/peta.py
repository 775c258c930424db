"""PETA (Deng et al., ACM MM 2014) as a training set for attributes, and its VIPeR and PRID subsets as test sets."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from fastreid.data.datasets import DATASET_REGISTRY

from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample, subsample_per_identity
from v2e.data.peta_format import (
    CANDIDATE_DIRECTORIES,
    DOWNLOAD_URL,
    MULTI_VALUED_GROUPS,
    SCHEMA,
    SUBSETS,
    find_peta_directory,
    parse_identity,
    read_subset_attributes,
)
from v2e.errors import DatasetError, format_truncated_list
from v2e.io.images import list_images

CAMERA_ID_BY_SUFFIX = {"1": 0, "2": 1, "a": 0, "b": 1}
ORIGINAL_FILE_NAME_PATTERN = re.compile(r"(?:person_)?(\d{1,9})", re.I | re.A)
PETA_FILE_NAME_PATTERN = re.compile(r"(\d{1,9})_(?:\d+_)?([12ab])\.", re.I | re.A)


class TwoCameraDataset(ReIDDataset):
    """One image per identity from camera A and one from camera B, in PETA's layout or the original release's.

    As a fast-reid dataset, it is the split of seed 0, without the validation identities.
    """

    download_url = DOWNLOAD_URL
    original_directories: Sequence[str]  # the candidate parents of cam_a and cam_b, relative to the root
    split_sizes: tuple[int, int, int]  # the numbers of training, validation and test identities
    max_paired_identity = 10**9  # higher identities appear in only one camera
    aerial_cameras = ()

    def find_directory(self, root: Path) -> Path:
        self.root = root
        candidates = [root / name / self.title / "archive" for name in CANDIDATE_DIRECTORIES]
        candidates += [root / name for name in self.original_directories if (root / name / "cam_a").is_dir()]
        return next(filter(Path.is_dir, candidates), None) or find_peta_directory(root) / self.title / "archive"

    def parse_path(self, path: str) -> Sample | None:
        directory_name = Path(path).parent.name.lower()
        if directory_name in ("cam_a", "cam_b"):
            match = self.match_file_name(ORIGINAL_FILE_NAME_PATTERN, path, "000_45.bmp")
            camera_suffix = directory_name[-1]
        else:
            match = self.match_file_name(PETA_FILE_NAME_PATTERN, path, "000_45_1.bmp")
            camera_suffix = match[2].lower()
        identity = int(match[1])
        if identity > self.max_paired_identity:
            return None
        return Sample(path, identity, CAMERA_ID_BY_SUFFIX[camera_suffix])

    @cached_property
    def sample_pairs(self) -> list[tuple[Sample, Sample]]:
        """(camera A, camera B) for each identity, sorted by identity."""
        samples_by_identity = defaultdict(list)
        for sample in filter(None, map(self.parse_path, list_images(self.directory))):
            samples_by_identity[int(sample.identity)].append(sample)
        unpaired_identities = [
            identity
            for identity, samples in samples_by_identity.items()
            if sorted(sample.camera for sample in samples) != [0, 1]
        ]
        if unpaired_identities:
            raise DatasetError(
                f"{self.directory} must hold one image from each camera for the identities "
                f"{format_truncated_list(unpaired_identities)}."
            )
        if len(samples_by_identity) != sum(self.split_sizes):
            raise DatasetError(
                f"{self.directory} has {len(samples_by_identity)} identities, "
                f"but {self.title} has {sum(self.split_sizes)}."
            )
        return [
            (first, second) if first.camera == 0 else (second, first)
            for _, (first, second) in sorted(samples_by_identity.items())
        ]

    def split_identities(self, seed: int) -> list[np.ndarray]:
        """Return the indices into `sample_pairs` of the training, validation and test identities."""
        # NumPy guarantees that RandomState's output never changes, so a seed gives the same split everywhere.
        shuffled_indices = np.random.RandomState(seed).permutation(len(self.sample_pairs))
        return np.split(shuffled_indices, np.cumsum(self.split_sizes[:2]))

    def read_split(self, split: str) -> list[Sample]:
        training_indices, _, test_indices = self.split_identities(0)
        if split == "train":
            return [sample for index in training_indices for sample in self.sample_pairs[index]]
        camera_id = 1 if split == "gallery" else 0
        return [self.sample_pairs[index][camera_id] for index in test_indices]

    def load_attribute_labels(self) -> AttributeLabels:
        attributes = read_subset_attributes(self.title, self.root)
        values_by_identity = {int(identity): values for identity, values in attributes.items()}
        return self.create_identity_labels(SCHEMA, values_by_identity, MULTI_VALUED_GROUPS)


@DATASET_REGISTRY.register()
class VIPeR(TwoCameraDataset):
    """Gray et al., PETS 2007."""

    title = "VIPeR"
    dataset_name = "viper"
    original_directories = ("VIPeR", "viper/VIPeR")
    split_sizes = (280, 36, 316)


@DATASET_REGISTRY.register()
class PRID(TwoCameraDataset):
    """Hirzer et al., SCIA 2011. Only the first 200 identities appear in both cameras."""

    title = "PRID"
    dataset_name = "prid"
    original_directories = ("prid_2011/single_shot", "PRID/single_shot")
    split_sizes = (80, 20, 100)
    max_paired_identity = 200


@DATASET_REGISTRY.register()
class PETA(ReIDDataset):
    """PETA without the identities of the two benchmarks: all of VIPeR, and PRID's paired identities.

    It has no test split. Score it on DATASETS.TESTS [Validation].
    """

    title = "PETA"
    dataset_name = "peta"
    download_url = DOWNLOAD_URL
    subsets = tuple(subset for subset in SUBSETS if subset != VIPeR.title)
    # Without a limit, near-duplicates of TownCentre's 228 identities would be 40% of every epoch.
    max_images_per_identity = 4
    requires_test_images = False

    def find_directory(self, root: Path) -> Path:
        self.root = root
        return find_peta_directory(root)

    def validate_disjoint_splits(self) -> None:
        """Do nothing, since there is no test split."""

    def parse_path(self, path: str) -> Sample | None:
        subset = Path(path).relative_to(self.directory).parts[0]
        identity = parse_identity(os.path.basename(path))
        if not re.fullmatch(r"[0-9]{1,9}", identity):
            raise DatasetError(f"{path} is not named like a PETA image, whose name starts with its identity number.")
        if subset == "PRID" and int(identity) <= PRID.max_paired_identity:
            return None
        return Sample(path, f"{subset}/{identity}", path)

    def read_split(self, split: str) -> list[Sample]:
        subsets = self.subsets if split == "train" else ()
        paths = (path for subset in subsets for path in list_images(self.directory / subset / "archive"))
        return subsample_per_identity(filter(None, map(self.parse_path, paths)), self.max_images_per_identity)

    def load_attribute_labels(self) -> AttributeLabels:
        values_by_identity = {
            f"{subset}/{identity}": values
            for subset in self.subsets
            for identity, values in read_subset_attributes(subset, self.root).items()
        }
        return self.create_identity_labels(SCHEMA, values_by_identity, MULTI_VALUED_GROUPS)
