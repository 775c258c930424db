"""A directory dataset: one subdirectory per identity, or Market-style file names, optionally in split directories."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from v2e.data.datasets import market1501
from v2e.data.datasets.base import Sample
from v2e.data.datasets.custom.base import SPLIT_BY_ALIAS, SPLITS, UNASSIGNED_SPLIT, CustomDataset
from v2e.errors import DatasetError, format_truncated_list
from v2e.io.camera_inference import infer_camera_label, is_camera_directory
from v2e.io.images import list_images
from v2e.io.tables import normalize_column_name

SPLIT_DIRECTORY_PATTERN = re.compile(
    r"(.*[^a-z])?(train(ing|val)?|test(ing)?|val(id(ation)?)?|eval|dev|quer(y|ies)|gallery|probes?|split|fold"
    r"|bounding_box|bbox|(train|test|val)set)([^a-z].*)?"
)
# Includes the sequence or frame field, which only the file names of Market-style datasets have.
STRICT_MARKET_NAME_PATTERN = re.compile(r"(-1|\d{1,9})_c\d+(?:s\d+_|_f\d)", re.I | re.A)
IGNORED_DIRECTORIES = ("gt_bbox", "gt_query")  # part of Market-1501, but of none of its splits


class ImageEntry(NamedTuple):
    path: str
    directory_names: Sequence[str]  # below the split's directory
    file_name: str


class DirectoryDataset(CustomDataset):
    def list_samples(self) -> dict[str, list[Sample]]:
        entries_by_split = defaultdict(list)
        for path in list_images(self.path):
            *directory_names, file_name = Path(path).relative_to(self.path).parts
            top_directory = normalize_column_name(directory_names[0]) if directory_names else ""
            if top_directory in SPLIT_BY_ALIAS:
                entries_by_split[SPLIT_BY_ALIAS[top_directory]].append(ImageEntry(path, directory_names[1:], file_name))
            elif top_directory not in IGNORED_DIRECTORIES:
                entries_by_split[UNASSIGNED_SPLIT].append(ImageEntry(path, directory_names, file_name))
        if UNASSIGNED_SPLIT in entries_by_split and len(entries_by_split) > 1:
            raise DatasetError(
                f"{entries_by_split[UNASSIGNED_SPLIT][0].path} is outside the split directories ({', '.join(SPLITS)}) "
                "that hold the other images."
            )
        samples_by_split = {split: self._create_samples(entries) for split, entries in entries_by_split.items()}
        for split in samples_by_split.keys() - {"gallery"}:  # Market-1501's distractors are not one identity
            samples_by_split[split] = [
                sample for sample in samples_by_split[split] if sample.identity != market1501.DISTRACTOR_IDENTITY
            ]
        return samples_by_split

    def _create_samples(self, entries: list[ImageEntry]) -> list[Sample]:
        if not any(entry.directory_names for entry in entries):
            return [sample for sample in map(_parse_market_name, entries) if sample is not None]
        for entry in entries:
            if not entry.directory_names:
                raise DatasetError(f"{entry.path} is not inside a directory that names its identity.")
        self._validate_identity_directories(entries)
        return [
            Sample(path, identity, infer_camera_label(subdirectory_names, file_name) or path)
            for path, (identity, *subdirectory_names), file_name in entries
        ]

    def _validate_identity_directories(self, entries: list[ImageEntry]) -> None:
        """Reject top-level directories that hold several identities, since all their images would count as matches."""
        subdirectories: dict[str, set[str]] = defaultdict(set)
        file_name_identities = defaultdict(set)
        for _, (directory, *subdirectory_names), file_name in entries:
            subdirectories[directory].update(name for name in subdirectory_names[:1] if not is_camera_directory(name))
            if match := STRICT_MARKET_NAME_PATTERN.match(file_name):
                file_name_identities[directory].add(int(match[1]))
        # A dataset has many identities with a few tracks each. Few directories with many subdirectories are groups.
        group_directories = [
            directory
            for directory, children in subdirectories.items()
            if SPLIT_DIRECTORY_PATTERN.fullmatch(normalize_column_name(directory))
            or is_camera_directory(directory)
            or len(children) > len(subdirectories)
            or len(file_name_identities[directory]) > 1
        ]
        has_mixed_identities = any(len(file_name_identities[directory]) > 1 for directory in group_directories)
        # If only a minority of the names match a pattern, they are probably persons' names.
        if 2 * len(group_directories) >= len(subdirectories) or has_mixed_identities:
            raise DatasetError(
                f"The directories {format_truncated_list(group_directories)} in {self.path} seem to hold several "
                f"identities each. Use one directory per identity, optionally inside {', '.join(SPLITS)}; "
                "or list the images in a CSV file."
            )


def _parse_market_name(entry: ImageEntry) -> Sample | None:
    match = market1501.FILE_NAME_PATTERN.match(entry.file_name)
    if match is None:
        raise DatasetError(
            f"{entry.path} is not inside a directory that names its identity, nor named like 0002_c1s1_000451_03.jpg."
        )
    identity, camera = map(int, match.groups())
    return None if identity == market1501.JUNK_IDENTITY else Sample(entry.path, identity, str(camera))
