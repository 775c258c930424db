"""The request schemas of the JSON API. A field's `description` completes the error message "`name` must be ..."."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from v2e.errors import InvalidArgumentError, V2EError, create_unknown_name_error
from v2e.io.images import ImageLike, open_rgb
from v2e.structures.boxes import crop_box, parse_boxes

MAX_IMAGES = 8
MAX_IDS = 500
MAX_HITS = 200
MAX_CAMERAS = 10_000
MAX_NOTE_LENGTH = 5000
LIMIT_ERROR_TYPES = ("greater_than_equal", "less_than_equal", "string_too_long")
LIMIT_MESSAGES = {
    "top": f"`top` must be from 1 to {MAX_HITS}.",
    "note": f"A note may have {MAX_NOTE_LENGTH:,} characters at most.",
}


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _replace_surrogates(value: Any) -> Any:
    """Pydantic cannot measure a string with lone surrogates, such as an undecodable file name."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _create_list_field(max_length: int, item_description: str) -> Any:
    description = f"a list of at most {max_length}, each {item_description}"
    return Field(default_factory=list, max_length=max_length, description=description)


AcceptsSingleItem = BeforeValidator(_wrap_in_list)
Text = Annotated[str, Field(description="text")]
SightingIds = Annotated[list[int], _create_list_field(MAX_IDS, "an integer"), AcceptsSingleItem]


class Schema(BaseModel):
    @classmethod
    def parse_values(cls, values: Any) -> Self:
        """Validate `values`, and raise an InvalidArgumentError that names the first invalid field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls._convert_error(error.errors()[0]) from None

    @classmethod
    def _convert_error(cls, details: Mapping[str, Any]) -> V2EError:
        if not details["loc"]:
            return InvalidArgumentError("Expected a JSON object.")
        name = details["loc"][0]
        if name not in cls.model_fields:
            return create_unknown_name_error("field", name, cls.model_fields)
        if details["type"] in LIMIT_ERROR_TYPES:
            return InvalidArgumentError(LIMIT_MESSAGES[name])
        return InvalidArgumentError(f"`{name}` must be {cls.model_fields[name].description}.")


class SightingsQuery(Schema):
    top: FiniteFloat = Field(24, ge=1, le=MAX_HITS, description="a number")


class PlaybackQuery(Schema):
    at: FiniteFloat | None = Field(None, description="a number")
    segment: int = Field(0, description="an integer")


class JsonBody(Schema):
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, values: Any) -> Any:
        """A field that is null takes its default."""
        if not isinstance(values, dict):
            return values
        return {name: value for name, value in values.items() if value is not None or name not in cls.model_fields}


class QueryImage(JsonBody):
    data: Text = ""
    box: list[Any] | None = Field(None, description="a list")

    def decode_image(self, image_number: int) -> ImageLike:
        """Return bytes or pixels, never text, so that no part of a request is interpreted as a path."""
        try:
            content = base64.b64decode(self.data, validate=True)
        except ValueError:
            raise InvalidArgumentError(f"Image {image_number} is not base64.") from None
        image = open_rgb(content, f"number {image_number}")
        if self.box is None:
            return content
        boxes = parse_boxes(self.box)
        if len(boxes) != 1 or (boxes[0, :2] >= image.size).any() or (boxes[0, 2:] <= 0).any():
            raise InvalidArgumentError(
                f"The `box` of image {image_number} must be its left, top, right and bottom, inside the image."
            )
        return Image.fromarray(crop_box(np.asarray(image), boxes[0]))


class SearchBody(JsonBody):
    pictures: Annotated[list[str | dict[str, Any]], _create_list_field(MAX_IMAGES, "text"), AcceptsSingleItem]
    like: SightingIds
    unlike: SightingIds
    description: Text = ""
    camera: Annotated[list[str], _create_list_field(MAX_CAMERAS, "text"), AcceptsSingleItem]
    since: Text = ""
    until: Text = ""
    top: int = Field(10, ge=1, le=MAX_HITS, description="an integer")
    rerank: bool = Field(False, description="true or false")

    def decode_images(self) -> list[ImageLike]:
        items = [{"data": item} if isinstance(item, str) else item for item in self.pictures]
        return [QueryImage.parse_values(item).decode_image(number) for number, item in enumerate(items, 1)]


class CompareBody(JsonBody):
    ids: SightingIds


class ReportBody(JsonBody):
    ids: SightingIds
    note: Annotated[Text, Field(max_length=MAX_NOTE_LENGTH), BeforeValidator(_replace_surrogates)] = ""
