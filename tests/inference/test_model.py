from pathlib import Path

import numpy as np
import pytest
import torch
from support import write_random_image
from torchvision.transforms.functional import pil_to_tensor

from v2e.errors import FileFormatError, InvalidArgumentError, ModelError, NotFoundError
from v2e.io.images import open_rgb


@pytest.fixture(scope="module")
def crop_embeddings(model, crops):
    return model.embed(crops)


@pytest.fixture
def video_frame(tmp_path):
    return np.asarray(open_rgb(write_random_image(tmp_path / "frame.png", size=(200, 100))))


def test_embed_returns_float32_unit_vectors(crop_embeddings):
    assert (crop_embeddings.shape, crop_embeddings.dtype) == ((36, 48), np.float32)
    np.testing.assert_allclose(np.linalg.norm(crop_embeddings, axis=1), 1, atol=1e-6)


def test_embed_accepts_every_collection_type(model, crops, crop_embeddings):
    images = list(map(open_rgb, crops))
    for collection in (Path(crops[0]).parent.parent, iter(images), [np.asarray(image) for image in images]):
        np.testing.assert_allclose(model.embed(collection, batch_size=7), crop_embeddings, atol=1e-5)


def test_embed_accepts_every_single_image_type(model, crops, crop_embeddings):
    image = open_rgb(crops[0])
    array = np.asarray(image)
    tensor = pil_to_tensor(image)
    file_bytes = Path(crops[0]).read_bytes()
    for source in (crops[0], image, array, array[None], array.transpose(2, 0, 1), tensor, tensor[None], file_bytes):
        np.testing.assert_allclose(model.embed(source), crop_embeddings[:1], atol=1e-5)


def test_embed_returns_empty_array_for_no_images(model):
    assert model.embed([]).shape == (0, 48)


def test_embed_rejects_directory_without_images(model, tmp_path):
    with pytest.raises(NotFoundError, match=tmp_path.name):
        model.embed(tmp_path)


def test_embed_rejects_corrupt_image(model, tmp_path):
    (tmp_path / "corrupt.jpg").write_text("text")
    with pytest.raises(FileFormatError, match=r"corrupt\.jpg"):
        model.embed(tmp_path)


def test_embed_rejects_missing_file(model):
    with pytest.raises(NotFoundError, match=r"missing\.jpg"):
        model.embed("missing.jpg")


def test_embed_rejects_unsupported_type(model):
    with pytest.raises(InvalidArgumentError, match="got int"):
        model.embed([3])


def test_embed_with_boxes_equals_embed_of_crops(model, video_frame):
    boxes = torch.tensor([[10, 20, 40, 90, 0.9, 0], [180.2, -15, 230, 60, 0.8, 0], [300, 300, 320, 340, 0.5, 0]])
    corner_pixel = np.tile(video_frame[-1:, -1:], (8, 8, 1))
    expected = model.embed([video_frame[20:90, 10:40], video_frame[:60, 180:], corner_pixel])
    np.testing.assert_allclose(model.embed(video_frame, boxes=boxes), expected, atol=1e-5)


def test_embed_returns_empty_array_for_no_boxes(model, video_frame):
    assert model.embed(video_frame, boxes=[]).shape == (0, 48)


@pytest.mark.parametrize(
    ("boxes", "pattern"),
    [([[50, 20, 30, 60]], "Box 0"), ([[0.1, 0.1, 0.5, 0.9]], "fractions"), ([1, 2, 3], r"\[N, 4\]")],
)
def test_embed_rejects_invalid_boxes(boxes, pattern, model, video_frame):
    with pytest.raises(InvalidArgumentError, match=pattern):
        model.embed(video_frame, boxes=boxes)


def test_checkpoint_has_no_text_encoder(model):
    assert not model.supports_text
    with pytest.raises(ModelError, match=r"model_final\.pth"):
        model.get_text_encoder()
