"""AG-ReID.v2 (Nguyen et al., IEEE TIFS 2024): drone, CCTV and wearable cameras, with 88 binary attributes."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from v2e.data import agreid_format
from v2e.data.agreid_format import EXAMPLE_FILE_NAME, FILE_NAME_PATTERN, PROTOCOLS, Protocol, parse_attribute_field
from v2e.data.datasets.attribute_file import AttributeFile
from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample, register_protocols
from v2e.errors import DatasetError, FileFormatError, format_truncated_list
from v2e.io.images import list_images
from v2e.structures.attributes import AttributeSchema
from v2e.utils.paths import read_text


class AGReID(ReIDDataset):
    """The file names and attribute labels that both versions use."""

    attribute_file_name: str
    aerial_cameras = (agreid_format.AERIAL,)

    def parse_path(self, path: str) -> Sample:
        match = self.match_file_name(FILE_NAME_PATTERN, path, EXAMPLE_FILE_NAME)
        # The P field alone is not unique: it is reused for different persons.
        return Sample(path, int(match["person"] + match["time"] + match["altitude"]), int(match["camera"]))

    def get_image_metadata(self, path: str) -> dict[str, str]:
        match = self.match_file_name(FILE_NAME_PATTERN, path, EXAMPLE_FILE_NAME)
        return {"altitude": agreid_format.ALTITUDES[int(match["altitude"])]}

    def get_camera_name(self, camera: str) -> str:
        return agreid_format.CAMERA_NAMES.get(int(camera), camera)

    def load_attribute_labels(self) -> AttributeLabels:
        candidate_paths = self.get_candidate_paths(self.attribute_file_name)
        attribute_file = AttributeFile(candidate_paths, agreid_format.ATTRIBUTE_STRUCT, self.download_url)
        fields = sorted(attribute_file.columns, key=parse_attribute_field)
        values_by_identity = attribute_file.read_binary_fields(fields)
        schema = AttributeSchema(tuple(map(parse_attribute_field, fields)))
        return self.create_identity_labels(schema, values_by_identity)

    def get_candidate_paths(self, file_name: str) -> list[Path]:
        """Return the possible paths of a protocol or attribute file: next to the image directories, or one level up."""
        return [self.directory / file_name, self.directory.parent / file_name]


class AGReIDv2(AGReID):
    title = "AG-ReID.v2"
    dataset_name = "agreid_v2"
    download_url = "https://github.com/huynguyen792/AG-ReID.v2"
    candidate_directories = ("AG-ReID.v2", "AG-ReID.v2/AG-ReID.v2")
    split_directories = {"train": "train_all", "query": "query", "gallery": "gallery"}
    official_counts = {"train": 51530, "query": 8499, "gallery": 40473}
    attribute_file_name = agreid_format.ATTRIBUTE_FILE
    protocol: Protocol | None = None

    def read_split(self, split: str) -> list[Sample]:
        if self.protocol is None or split == "train":
            return super().read_split(split)
        return [self.parse_path(path) for path in self._protocol_paths[split]]

    @cached_property
    def _protocol_paths(self) -> dict[str, list[str]]:
        assert self.protocol is not None
        candidate_paths = self.get_candidate_paths(self.protocol.file_name)
        protocol_file = next((path for path in candidate_paths if path.is_file()), None)
        if protocol_file is None:
            raise DatasetError(
                f"The protocol file {candidate_paths[0]} is missing. It is part of the download at {self.download_url}."
            )
        return read_protocol(protocol_file, self.directory)


def read_protocol(file: Path, directory: Path) -> dict[str, list[str]]:
    """Return the sorted "query" and "gallery" paths that a protocol `file` lists, in any case, under `directory`."""
    paths_by_split: dict[str, set[str]] = {"query": set(), "gallery": set()}
    path_by_lowercase: dict[str, str] = {}  # filled only if an entry does not exist as written
    missing_entries = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        entry = line.strip().strip('"').replace("\\", "/").removeprefix("./")
        if not entry:
            continue
        split = entry.partition("/")[0].lower()
        if split not in paths_by_split:
            raise FileFormatError(f"{file}, line {line_number}: expected query/... or gallery/..., got {entry[:80]!r}.")
        path = os.path.join(directory, *entry.split("/"))
        if not os.path.isfile(path):
            if not path_by_lowercase:
                existing_paths = (path for name in paths_by_split for path in list_images(directory / name))
                path_by_lowercase = {path.lower(): path for path in existing_paths}
            if path.lower() not in path_by_lowercase:
                missing_entries.append(entry)
                continue
            path = path_by_lowercase[path.lower()]
        paths_by_split[split].add(path)
    if missing_entries:
        raise DatasetError(
            f"{file} lists images that are not in {directory}: {format_truncated_list(missing_entries)}."
        )
    return {split: sorted(paths) for split, paths in paths_by_split.items()}


def _get_class_attributes(protocol: Protocol) -> dict[str, Any]:
    test_counts = {"query": protocol.query_count, "gallery": protocol.gallery_count}
    return {"protocol": protocol, "official_counts": {**AGReIDv2.official_counts, **test_counts}}


register_protocols(AGReIDv2, [(protocol.name, _get_class_attributes(protocol)) for protocol in PROTOCOLS])
