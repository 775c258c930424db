"""Market-1501 (Zheng et al., ICCV 2015), with the attributes labeled by Lin et al. (Pattern Recognition, 2019)."""

import re

import numpy as np
from fastreid.data.datasets import DATASET_REGISTRY

from v2e.data.datasets.attribute_file import AttributeFile
from v2e.data.datasets.base import AttributeLabels, ReIDDataset, Sample
from v2e.structures.attributes import Attribute, AttributeSchema

FILE_NAME_PATTERN = re.compile(r"(-1|\d{1,9})_c(\d{1,4})", re.I | re.A)
JUNK_IDENTITY = -1
DISTRACTOR_IDENTITY = 0
ATTRIBUTE_DOWNLOAD_URL = "https://github.com/vana77/Market-1501_Attribute"
UPPER_COLORS = ("black", "blue", "gray", "green", "purple", "red", "white", "yellow")
LOWER_COLORS = ("black", "blue", "brown", "gray", "green", "pink", "purple", "white", "yellow")
AGES = ("young", "teenager", "adult", "old")
# The 26 binary fields. Age, which has four values, is excluded, as in AMD (Chen et al., ICCV 2021).
ATTRIBUTE_BY_FIELD = {
    "gender": Attribute("gender", "female", "male"),
    "hair": Attribute("hair", "long", "short"),
    "up": Attribute("sleeves", "short", "long"),
    "down": Attribute("lower_length", "short", "long"),
    "clothes": Attribute("lower", "pants", "dress"),
    **{item: Attribute(item, "yes", "no") for item in ("hat", "backpack", "bag", "handbag")},
    **{f"up{color}": Attribute("upper_color", color) for color in UPPER_COLORS},
    **{f"down{color}": Attribute("lower_color", color) for color in LOWER_COLORS},
}


@DATASET_REGISTRY.register()
class Market1501(ReIDDataset):
    title = "Market-1501"
    dataset_name = "market1501"
    download_url = "https://zheng-lab.cecs.anu.edu.au/Project/project_reid.html"
    candidate_directories = ("Market-1501-v15.09.15", "market1501/Market-1501-v15.09.15")
    split_directories = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    official_counts = {"train": 12936, "query": 3368, "gallery": 15913}
    aerial_cameras = ()
    _junk_pids = [JUNK_IDENTITY, DISTRACTOR_IDENTITY]

    def parse_path(self, path: str) -> Sample | None:
        identity, camera = map(int, self.match_file_name(FILE_NAME_PATTERN, path, "0002_c1s1_000451_03.jpg").groups())
        return None if identity == JUNK_IDENTITY else Sample(path, identity, camera - 1)

    def get_camera_name(self, camera: str) -> str:
        return f"c{int(camera) + 1}"

    def load_attribute_labels(self) -> AttributeLabels:
        values_by_identity = self._open_attribute_file().read_binary_fields(list(ATTRIBUTE_BY_FIELD))
        return self.create_identity_labels(AttributeSchema(tuple(ATTRIBUTE_BY_FIELD.values())), values_by_identity)

    def load_description_labels(self) -> AttributeLabels:
        attribute_file = self._open_attribute_file()
        binary_values = attribute_file.read_binary_fields(list(ATTRIBUTE_BY_FIELD))
        age_values = attribute_file.read_categorical_field("age", len(AGES))
        schema = AttributeSchema((*ATTRIBUTE_BY_FIELD.values(), *(Attribute("age", age) for age in AGES)))
        return self.create_identity_labels(
            schema, {identity: np.append(values, age_values[identity]) for identity, values in binary_values.items()}
        )

    def _open_attribute_file(self) -> AttributeFile:
        return AttributeFile([self.directory / "market_attribute.mat"], "market_attribute", ATTRIBUTE_DOWNLOAD_URL)
