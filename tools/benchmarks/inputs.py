"""Synthetic embeddings and datasets for the benchmarks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from v2e.data.agreid_format import CCTV, PROTOCOLS
from v2e.data.synthetic import generate_dataset
from v2e.data.synthetic.person import sample_person
from v2e.data.synthetic.rendering import render_crop

CHUNK_SIZE = 20_000
LATENT_DIM = 64
MAX_RENDERED_CROPS = 2000


def generate_embedding_chunks(
    count: int, identity_count: int, seed: int, embedding_dim: int = 768
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (L2-normalized embeddings, identities). Identities lie in a subspace, and noise is in all dimensions."""
    shared_rng = np.random.default_rng(0)  # all seeds share the identity centers
    rng = np.random.default_rng(seed)
    identity_centers = shared_rng.standard_normal((identity_count, LATENT_DIM), np.float32)
    projection = shared_rng.standard_normal((LATENT_DIM, embedding_dim), np.float32) / 8
    for start in range(0, count, CHUNK_SIZE):
        identities = rng.integers(identity_count, size=min(CHUNK_SIZE, count - start))
        latents = identity_centers[identities] + 0.8 * rng.standard_normal((len(identities), LATENT_DIM), np.float32)
        embeddings = latents @ projection
        embeddings += 0.5 * rng.standard_normal(embeddings.shape, np.float32)
        yield embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), identities


def generate_embeddings(
    count: int, identity_count: int, seed: int, embedding_dim: int = 768
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (L2-normalized embeddings, identities, cameras)."""
    embeddings = np.empty((count, embedding_dim), np.float32)
    identities = np.empty(count, np.int64)
    start = 0
    for chunk, chunk_identities in generate_embedding_chunks(count, identity_count, seed, embedding_dim):
        stop = start + len(chunk)
        embeddings[start:stop] = chunk
        identities[start:stop] = chunk_identities
        start = stop
    return embeddings, identities, np.random.default_rng(seed).integers(6, size=count)


def prepare_dataset(work_directory: Path, training_count: int, gallery_count: int = 0) -> Path:
    """Return a datasets root in AG-ReID.v2's layout with approximately these JPEG counts. It is written only once."""
    root = work_directory / f"crops{training_count}-{gallery_count}"
    if root.exists():
        return root
    directory = generate_dataset(root, max(32, training_count // 64), max(8, gallery_count // 50), images_per_camera=1)
    _add_crops(directory / "train_all", training_count, [CCTV])
    gallery_cameras = [protocol.gallery_camera for protocol in PROTOCOLS[:3]]
    gallery_paths = _add_crops(directory / "gallery", gallery_count, gallery_cameras)
    for protocol in PROTOCOLS:
        camera_paths = [path for path in gallery_paths if f"C{protocol.gallery_camera}F" in path.name]
        with (directory / protocol.file_name).open("a") as protocol_file:
            protocol_file.writelines(f"{path.relative_to(directory)}\n" for path in camera_paths)
    return root


def _add_crops(split_directory: Path, total_count: int, cameras: Sequence[int]) -> list[Path]:
    """Add crops of AG-ReID.v2's mixed sizes, roughly 200 pixels high. After `MAX_RENDERED_CROPS`, add hard links."""
    identity_directories = sorted(split_directory.iterdir())
    rng = np.random.default_rng(0)
    paths: list[Path] = []
    for index in range(total_count - 3 * len(identity_directories)):
        round_index, identity_index = divmod(index, len(identity_directories))
        directory = identity_directories[identity_index]
        path = directory / f"{directory.name}C{cameras[round_index % len(cameras)]}F{1000 + index}.jpg"
        if index < MAX_RENDERED_CROPS:
            image = render_crop(sample_person(rng), CCTV, 0, rng)
            height = int(rng.lognormal(np.log(175), 0.5))
            image.resize((round(0.43 * height), height), Image.Resampling.BICUBIC).save(path, quality=90)
        else:
            path.hardlink_to(paths[index % MAX_RENDERED_CROPS])
        paths.append(path)
    return paths
