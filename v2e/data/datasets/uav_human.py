"""UAV-Human (Li et al., CVPR 2021): drone images whose file names encode the identity and 38 binary attributes."""

import os
import re

import numpy as np
from fastreid.data.datasets import DATASET_REGISTRY

from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample
from v2e.data.views import AERIAL_VIEW
from v2e.structures.attributes import AttributeSchema

# The half of each code that is not captured describes a second person.
FILE_NAME_PATTERN = re.compile(
    r"P(?P<person>\d{3})S(?P<setup>\d{2})G(?P<gender>\d)\dB(?P<backpack>\d)\dH(?P<hat>\d)\d"
    r"UC(?P<upper_color>\d\d)(?P<upper_style>\d)\d{3}LC(?P<lower_color>\d\d)(?P<lower_style>\d)\d{3}"
    r"A(?P<action>\d{1,9})R\d+_\d+_(?P<number>\d{1,9})",
    re.I | re.A,
)
EXAMPLE_FILE_NAME = "P000S00G10B10H10UC022000LC021000A000R0_08241716_170_bbx.jpg"
DISTRACTOR_IDENTITY = -2
COLORS = ["red", "black", "blue", "green", "multicolor", "gray", "white", "yellow", "darkbrown", "purple", "pink"]
STYLES = ["long", "short", "skirt"]
# Codes count from 1; any other code means "not applicable" and sets no attribute.
ATTRIBUTE_GROUPS = {
    "gender": ["male", "female"],
    "backpack": ["red", "black", "green", "yellow"],
    "hat": ["red", "black", "yellow", "white"],
    "upper_color": COLORS,
    "upper_style": STYLES,
    "lower_color": COLORS,
    "lower_style": STYLES,
}


@DATASET_REGISTRY.register()
class UAVHuman(ReIDDataset):
    title = "UAV-Human"
    dataset_name = "uav_human"
    download_url = "https://github.com/sutdcv/UAV-Human"
    candidate_directories = ("UAV-Human", "uavhuman")
    split_directories = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    has_verified_split = False
    _junk_pids = [DISTRACTOR_IDENTITY]

    def parse_path(self, path: str) -> Sample:
        if os.path.basename(path).upper().startswith("D"):
            return Sample(path, DISTRACTOR_IDENTITY, 0)  # never a match, so its camera is irrelevant
        match = self.match_file_name(FILE_NAME_PATTERN, path, EXAMPLE_FILE_NAME)
        # There is no camera field: the official protocol concatenates the action and the last number instead.
        return Sample(path, int(match["person"] + match["setup"]), int(match["action"] + match["number"]))

    def read_split(self, split: str) -> list[Sample]:
        return [
            sample
            for sample in super().read_split(split)
            if split == "gallery" or sample.identity != DISTRACTOR_IDENTITY
        ]

    def get_view(self, camera: str) -> str:
        return AERIAL_VIEW

    def load_attribute_labels(self) -> AttributeLabels:
        return AttributeLabels(AttributeSchema.create_one_hot(ATTRIBUTE_GROUPS), _parse_attributes)


def _parse_attributes(path: str) -> np.ndarray | None:
    match = FILE_NAME_PATTERN.match(os.path.basename(path))
    if match is None:
        return None
    return np.concatenate(
        [np.arange(1, len(values) + 1) == int(match[group]) for group, values in ATTRIBUTE_GROUPS.items()]
    )
