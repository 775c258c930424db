"""A fake model whose embedding is the image's pixels, and images for it, so that a test controls every similarity."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from v2e.checkpoints.metadata import Metadata
from v2e.inference.model import Model
from v2e.retrieval.similarity import l2_normalize

IMAGE_SIZE = (16, 8)
EMBEDDING_DIM = 128


class PixelModel(Model):
    path = Path("pixel_model.pth")
    input_size = IMAGE_SIZE
    fingerprint = "0" * 32

    def __init__(self, **metadata):
        self.metadata = Metadata(**metadata)

    def embed_pixels(self, pixels):
        return l2_normalize(pixels[..., 0].reshape(len(pixels), -1).astype(np.float32) - 128)

    def save(self, path):
        path.write_bytes(b"pixel model")


def write_image(path, embedding=None, seed=0):
    """Write the image that `PixelModel` maps to `embedding`, which is random by default, and return `path`."""
    if embedding is None:
        embedding = np.random.default_rng(seed).normal(size=EMBEDDING_DIM)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((128 + 20 * embedding).clip(0, 255).astype(np.uint8).reshape(IMAGE_SIZE)).save(path)
    return path


def write_images(directory, count, first_seed=0):
    return [write_image(directory / f"{seed}.png", seed=seed) for seed in range(first_seed, first_seed + count)]


def write_camera_images(
    directory,
    identity_count,
    images_per_camera=1,
    cameras=("gate", "roof"),
    camera_bias=1.5,
    noise=0.7,
    pose_variation=0.0,
    first_identity=0,
):
    """Write <camera>/<identity>_<index>.png, and return the camera directories.

    An embedding is the sum of an identity vector, a camera offset, noise, and a pose along four fixed directions.
    `camera_bias`, `noise` and `pose_variation` are the standard deviations of the last three.
    """
    rng = np.random.default_rng(first_identity + 1)
    pose_directions = np.random.default_rng(0).normal(size=(4, EMBEDDING_DIM))
    for camera in cameras:
        camera_offset = camera_bias * np.random.default_rng(list(camera.encode())).normal(size=EMBEDDING_DIM)
        for identity in range(first_identity, first_identity + identity_count):
            identity_vector = np.random.default_rng([7, identity]).normal(size=EMBEDDING_DIM)
            for index in range(images_per_camera):
                noise_offset = noise * rng.normal(size=EMBEDDING_DIM)
                pose_offset = pose_variation * rng.normal(size=4) @ pose_directions
                embedding = identity_vector + camera_offset + noise_offset + pose_offset
                write_image(directory / camera / f"{identity}_{index}.png", embedding)
    return [directory / camera for camera in cameras]


def get_identity(sighting):
    """Return the identity of a sighting from `write_camera_images`."""
    return int(Path(sighting.path).name.partition("_")[0])


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_directory_bytes(directory):
    """Return the concatenated content of all files below `directory`."""
    return b"".join(path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file())
