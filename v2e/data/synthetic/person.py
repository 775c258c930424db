"""A synthetic person's attributes, and its 3D model of capsules, which is the same from every camera angle."""

import colorsys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Color = tuple[int, int, int]
Point = tuple[float, float, float]  # meters: sideways, forward, up

HAIR_COLORS = {
    "black": (25, 22, 22),
    "brown": (105, 62, 30),
    "white": (238, 236, 228),
    "red": (200, 72, 25),
    "gray": (140,) * 3,
}
SKIN_COLORS = ((250, 214, 186), (228, 178, 138), (186, 130, 90), (124, 82, 56))
HEIGHT_SCALES = {"child": 0.72, "short": 0.9, "medium": 1.0, "tall": 1.12}
WIDTH_SCALES = {"thin": 0.8, "medium": 1.0, "fat": 1.35}
DARK_COLOR: Color = (30, 30, 36)
HOOD_COLOR: Color = (205, 205, 215)
BAG_COLORS = {"backpack": (250, 130, 0), "handbag": (255, 120, 200), "rolling": (10, 10, 70)}
HAIRSTYLES_BY_GENDER = {"male": ["bald", "short", "short", "medium"], "female": ["medium", "long", "long", "horsetail"]}
ATTRIBUTE_CHOICES = {
    "gender": ["male", "female"],
    "age": ["young", "middle", "old"],
    "height": list(HEIGHT_SCALES),
    "weight": list(WIDTH_SCALES),
    "haircolor": list(HAIR_COLORS),
    "beard": ["on", "off", "off"],
    "moustache": ["on", "off", "off"],
    "glasses": ["normal", "sun", "off", "off"],
    "head": ["hat", "scarf", "unknown", "unknown"],
    "upper": ["tshirt", "sweater", "coat", "suit", "hoodie"],
    "lower": ["jeans", "pants", "shorts", "skirt"],
    "feet": ["sportshoe", "classicshoe", "boots", "sandals"],
    "bag": ["backpack", "handbag", "rolling", "nothing"],
}


class Capsule(NamedTuple):
    """A line segment with a radius."""

    start: Point
    end: Point
    radius: float
    color: Color


@dataclass(frozen=True)
class Person:
    attributes: dict[str, str]  # by group; groups that are not rendered are absent
    skin_color: Color
    upper_color: Color
    lower_color: Color
    accessory_color: Color


def sample_person(rng: np.random.Generator) -> Person:
    def sample_color() -> Color:
        # A small palette, so that many identities have the same colors and differ only in their attributes.
        red, green, blue = colorsys.hsv_to_rgb(rng.integers(8) / 8, 0.7, rng.choice([0.5, 0.9]))
        return int(red * 255), int(green * 255), int(blue * 255)

    attributes = {group: str(rng.choice(values)) for group, values in ATTRIBUTE_CHOICES.items()}
    # Body shape alone barely shows gender at this resolution, so hairstyle correlates with it, as in real data.
    attributes["hairstyle"] = str(rng.choice(HAIRSTYLES_BY_GENDER[attributes["gender"]]))
    if attributes["gender"] == "female" or attributes["height"] == "child":
        attributes.update(beard="off", moustache="off")
    if attributes["height"] == "child":
        attributes["age"] = "young"
    if attributes["hairstyle"] == "bald":
        del attributes["haircolor"]
    lower_color = (45, 70, int(rng.integers(110, 190))) if attributes["lower"] == "jeans" else sample_color()
    return Person(attributes, SKIN_COLORS[rng.integers(len(SKIN_COLORS))], sample_color(), lower_color, sample_color())


def build_body(person: Person, stride: float) -> list[Capsule]:
    """Return the 3D model, 1.75 m tall before scaling, with each foot displaced by `stride` meters."""
    parts = [*_build_torso(person), *_build_head(person), *_build_carried_items(person)]
    for side in (-1, 1):
        parts += _build_limbs(person, side, side * stride)
    width_scale = WIDTH_SCALES[person.attributes["weight"]]
    height_scale = HEIGHT_SCALES[person.attributes["height"]]
    scale = np.array([width_scale, 1, height_scale])
    return [
        Capsule(
            tuple(scale * part.start),
            tuple(scale * part.end),
            part.radius * (width_scale * height_scale) ** 0.5,
            part.color,
        )
        for part in parts
    ]


def _create_sphere(center: Point, radius: float, color: Color) -> Capsule:
    return Capsule(center, center, radius, color)


def _build_torso(person: Person) -> list[Capsule]:
    style = person.attributes["upper"]
    shoulder_offset = 0.17 if person.attributes["gender"] == "male" else 0.11
    parts = [
        Capsule((0, 0, 0.78 if style == "coat" else 1.08), (0, 0, 1.3), 0.17, person.upper_color),
        Capsule((-shoulder_offset, 0, 1.38), (shoulder_offset, 0, 1.38), 0.1, person.upper_color),
    ]
    if style == "sweater":
        parts += [Capsule((-0.14, y, 1.22), (0.14, y, 1.22), 0.035, person.accessory_color) for y in (-0.14, 0.14)]
    if style == "suit":
        parts.append(Capsule((0, 0.16, 1.4), (0, 0.16, 1.15), 0.04, (245, 245, 245)))
    if style == "hoodie":
        parts.append(Capsule((-0.12, -0.1, 1.47), (0.12, -0.1, 1.47), 0.12, HOOD_COLOR))
        parts.append(Capsule((-0.08, 0.16, 1.05), (0.08, 0.16, 1.05), 0.07, HOOD_COLOR))
    if person.attributes["lower"] == "skirt":
        hem_angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        parts += [
            Capsule((0.1 * x, 0.08 * y, 0.95), (0.24 * x, 0.2 * y, 0.55), 0.06, person.lower_color)
            for x, y in zip(np.cos(hem_angles), np.sin(hem_angles))
        ]
    return parts


def _build_limbs(person: Person, side: int, swing: float) -> list[Capsule]:
    attributes = person.attributes
    hip = (side * 0.09, 0, 0.9)
    knee = (side * 0.1, swing / 2, 0.5)
    ankle = (side * 0.1, swing, 0.1)
    elbow = (side * 0.25, -swing / 2, 1.15)
    hand = (side * 0.27, -swing, 0.88)
    shoe_colors = {
        "sportshoe": (240, 240, 240),
        "classicshoe": DARK_COLOR,
        "boots": (92, 52, 22),
        "sandals": person.skin_color,
    }
    shoe_top = (side * 0.1, swing, 0.32 if attributes["feet"] == "boots" else 0.07)
    return [
        Capsule(hip, knee, 0.1, person.lower_color),
        Capsule(
            knee, ankle, 0.075, person.skin_color if attributes["lower"] in ("shorts", "skirt") else person.lower_color
        ),
        Capsule(shoe_top, (side * 0.1, swing + 0.1, 0.05), 0.07, shoe_colors[attributes["feet"]]),
        Capsule((side * 0.2, 0, 1.37), elbow, 0.06, person.upper_color),
        Capsule(elbow, hand, 0.05, person.skin_color if attributes["upper"] == "tshirt" else person.upper_color),
    ]


def _build_head(person: Person) -> list[Capsule]:
    attributes = person.attributes
    hair_color = HAIR_COLORS[attributes.get("haircolor", "brown")]
    parts = [_create_sphere((0, 0.02, 1.6), 0.125, person.skin_color)]
    if attributes["hairstyle"] != "bald":
        hair_bottom = {"short": 1.65, "medium": 1.55, "long": 1.36, "horsetail": 1.65}[attributes["hairstyle"]]
        parts += [
            Capsule((0, -0.05, 1.65), (0, -0.09, hair_bottom), 0.125, hair_color),
            _create_sphere((0, 0.03, 1.71), 0.07, hair_color),
        ]
    optional_parts = {
        ("hairstyle", "long"): Capsule((-0.13, 0.01, 1.42), (0.13, 0.01, 1.42), 0.08, hair_color),
        ("hairstyle", "horsetail"): Capsule((0.08, -0.15, 1.7), (0.22, -0.2, 1.45), 0.06, hair_color),
        ("beard", "on"): _create_sphere((0, 0.11, 1.5), 0.06, hair_color),
        ("moustache", "on"): Capsule((-0.04, 0.14, 1.56), (0.04, 0.14, 1.56), 0.014, hair_color),
        ("glasses", "normal"): Capsule((-0.07, 0.13, 1.62), (0.07, 0.13, 1.62), 0.018, (150, 200, 230)),
        ("glasses", "sun"): Capsule((-0.07, 0.13, 1.62), (0.07, 0.13, 1.62), 0.028, DARK_COLOR),
        ("head", "hat"): Capsule((-0.08, 0.06, 1.76), (0.08, 0.06, 1.76), 0.085, person.accessory_color),
        ("head", "scarf"): Capsule((-0.09, 0.08, 1.45), (0.09, 0.08, 1.45), 0.05, person.accessory_color),
    }
    return parts + [part for (group, value), part in optional_parts.items() if attributes[group] == value]


def _build_carried_items(person: Person) -> list[Capsule]:
    bag_color = BAG_COLORS.get(person.attributes["bag"], DARK_COLOR)
    optional_parts = [
        ("bag", "backpack", Capsule((0, -0.22, 1.32), (0, -0.22, 1.1), 0.15, bag_color)),
        ("bag", "backpack", Capsule((-0.1, 0.13, 1.42), (-0.1, 0.15, 1.15), 0.03, bag_color)),
        ("bag", "backpack", Capsule((0.1, 0.13, 1.42), (0.1, 0.15, 1.15), 0.03, bag_color)),
        ("bag", "handbag", _create_sphere((0.33, 0, 0.76), 0.11, bag_color)),
        ("bag", "rolling", Capsule((0.36, -0.1, 0.5), (0.36, -0.1, 0.15), 0.13, bag_color)),
        ("age", "old", Capsule((-0.3, 0.1, 0.88), (-0.34, 0.2, 0.02), 0.018, DARK_COLOR)),
    ]
    return [part for group, value, part in optional_parts if person.attributes[group] == value]
