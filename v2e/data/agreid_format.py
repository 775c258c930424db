"""AG-ReID's file names, protocols and attribute groups, shared by its readers and the synthetic dataset."""

import re
from typing import NamedTuple

from v2e.structures.attributes import Attribute

# Camera IDs.
AERIAL = 0
WEARABLE = 2
CCTV = 3
CAMERA_NAMES = {AERIAL: "drone", WEARABLE: "wearable", CCTV: "CCTV"}
ALTITUDES = ("15 m", "35 m", "45 m")
ATTRIBUTE_FILE = "qut_attribute_v8.mat"
ATTRIBUTE_STRUCT = "qut_attribute"
SYNTHETIC_MARKER_FILE = "GENERATED.txt"  # next to the image directories of the synthetic dataset
FILE_NAME_PATTERN = re.compile(r"P(?P<person>\d{4})T(?P<time>\d{5})A(?P<altitude>[0-2])C(?P<camera>\d)F\d", re.I | re.A)
EXAMPLE_FILE_NAME = "P0001T04041A0C0F31.jpg"


class Protocol(NamedTuple):
    name: str
    file_name: str
    query_camera: int
    gallery_camera: int
    query_count: int
    gallery_count: int


PROTOCOLS = (
    Protocol("A2C", "exp1_aerial_to_cctv.txt", AERIAL, CCTV, 2356, 6347),
    Protocol("A2W", "exp2_aerial_to_wearable.txt", AERIAL, WEARABLE, 2209, 12912),
    Protocol("C2A", "exp4_cctv_to_aerial.txt", CCTV, AERIAL, 1811, 14362),
    Protocol("W2A", "exp5_wearable_to_aerial.txt", WEARABLE, AERIAL, 2340, 12568),
)

# A field's name is its group concatenated with its value. The attribute file determines which fields exist.
ATTRIBUTE_GROUPS = {
    group: [*values.split(), "unknown"]
    for group, values in {
        "gender": "male female",
        "age": "young middle old",
        "height": "child short medium tall",
        "weight": "thin medium fat",
        "ethnic": "white black asian india",
        "haircolor": "black brown white red gray occluded",
        "hairstyle": "bald short medium long horsetail",
        "beard": "on off",
        "moustache": "on off",
        "glasses": "normal sun off",
        "head": "hat scarf neckless occluded",
        "upper": "tshirt blouse sweater coat bikini naked dress uniform shirt suit hoodie cardiga",
        "lower": "jeans leggins pants shorts skirt bikini dress uniform suit",
        "feet": "sportshoe classicshoe highheels boots sandals nothing",
        "bag": "normal backpack handbag rolling umbrella sportif market nothing",
    }.items()
}


def parse_attribute_field(field: str) -> Attribute:
    """Split a field name such as "haircolorred" into group and value. A field of no known group is a yes/no flag."""
    name = field.lower()
    for group in ATTRIBUTE_GROUPS:
        if name.startswith(group):
            return Attribute(group, name.removeprefix(group).strip("_"))
    return Attribute(name, "yes", "no")
