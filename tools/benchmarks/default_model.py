"""Benchmarks with the default pretrained models, which they download: embedding, a long video and the search page."""

import base64
import json
import resource
import subprocess
import sys
import time
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

import numpy as np
from PIL import Image

import v2e
from tools.benchmarks.harness import Case, Workload
from tools.benchmarks.inputs import prepare_dataset
from v2e.gallery.ingest.refit import edit_gallery
from v2e.gallery.storage.entries import FileSignature, ImageEntry, ImageFeatures, SourceKind, SourceManifest
from v2e.gallery.storage.model_store import StoredModel
from v2e.inference.registry import CONFIG_FILE, DEFAULT_MODEL, PRETRAINED_MODELS, WEIGHTS_FILE
from v2e.io.decoding import decode_batch
from v2e.io.images import encode_thumbnail, list_images
from v2e.retrieval.similarity import l2_normalize
from v2e.utils.memory import reuse_freed_memory
from v2e.utils.paths import get_datasets_root

IMAGE_COUNT = 64
SIGHTING_COUNT = 100_000
SEARCHES_PER_QUERY = 20


def prepare_v2e_embedding(work_directory: Path) -> Workload:
    return partial(v2e.load().embed, list_images(prepare_dataset(work_directory, 2048))[:IMAGE_COUNT])


def prepare_transformers_embedding(work_directory: Path) -> Workload:
    """Run in float32 at v2e's input size of 256x128, which is cheaper than the model's native 224x224."""
    import torch
    from transformers import SiglipVisionModel

    model_directory = PRETRAINED_MODELS[DEFAULT_MODEL].repository.download_files([CONFIG_FILE, WEIGHTS_FILE])
    network = SiglipVisionModel.from_pretrained(model_directory)

    @torch.inference_mode()
    def embed_images() -> None:
        for paths in batched(list_images(prepare_dataset(work_directory, 2048))[:IMAGE_COUNT], 16):
            images = torch.from_numpy(decode_batch(paths, (256, 128)).pixels).permute(0, 3, 1, 2) / 127.5 - 1
            network(images, interpolate_pos_encoding=True)

    return embed_images


def prepare_video_indexing(work_directory: Path) -> Workload:
    """Write a one-hour video at 1080p and 25 fps, with noise and a timestamp overlay. Requires the ffmpeg program.

    It shows PETS09's pedestrians for two minutes in total, and otherwise PETS09's empty scene.
    """
    from v2e.video.readers.factory import open_video

    pets_path = get_datasets_root() / "PETS09/vtest.avi"
    sampled_frames = [
        frame.pixels for frame in open_video(str(pets_path)).read_frames() if frame.position.frame_index % 20 == 1
    ]
    Image.fromarray(np.median(sampled_frames, 0).astype(np.uint8)).save(work_directory / "empty.png")

    def run_ffmpeg(*arguments: str) -> None:
        subprocess.run(["ffmpeg", "-v", "error", *arguments], cwd=work_directory, check=True)

    overlay = r"drawtext=text='%{pts\:hms}':x=30:y=30:fontsize=40:fontcolor=white:box=1:boxcolor=black"
    encoding = ["-t", "40", "-c:v", "libx264", "-preset", "veryfast", "-b:v", "4M", "-g", "50"]
    for name, source, loop_filter in (("empty", "empty.png", "loop=-1:1,"), ("busy", str(pets_path.resolve()), "")):
        filters = f"scale=1920:1080,format=yuv420p,{loop_filter}fps=25,noise=alls=5:allf=t,{overlay}"
        run_ffmpeg("-i", source, "-vf", filters, *encoding, f"{name}.mp4")
    playlist = "".join(f"file {'busy' if index % 30 == 14 else 'empty'}.mp4\n" for index in range(90))
    (work_directory / "parts.txt").write_text(playlist)
    run_ffmpeg("-f", "concat", "-i", "parts.txt", "-c", "copy", "hour.mp4")

    def index_video() -> str:
        command = [sys.executable, "-m", "v2e", "index", "hour.mp4", "--output", "hour"]
        subprocess.run(command, cwd=work_directory, check=True)
        peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        return f"{len(v2e.Gallery.open(work_directory / 'hour'))} sightings, peak memory {peak_gib:.2f} GiB"

    return index_video


def _write_gallery(gallery_directory: Path, image_paths: list[str]) -> None:
    """Write sightings whose embeddings are random mixtures of those of 400 `image_paths`, 20 for each identity."""
    model = v2e.load()
    rng = np.random.default_rng(0)
    basis = model.embed(image_paths)
    mean = basis.mean(0)
    thumbnail = encode_thumbnail(Image.open(image_paths[0]))
    with edit_gallery(gallery_directory, StoredModel.from_model(model)) as writer:
        for start in range(0, SIGHTING_COUNT, 2000):
            coefficients = rng.standard_normal((100, 400), np.float32).repeat(20, 0)
            coefficients += 0.7 * rng.standard_normal((2000, 400), np.float32)
            with writer.transaction():
                source_id = writer.upsert_source(SourceManifest("/images", SourceKind.DIRECTORY, []))
                for index, embedding in enumerate(l2_normalize(mean + coefficients @ (basis - mean) / 24), start):
                    entry = ImageEntry(
                        f"/images/{index}.jpg",
                        f"cam{index % 6}",
                        1.78e9 + index,
                        file_signature=FileSignature(1, index, index),
                        key=rng.bytes(16),
                    )
                    writer.put_image(entry, source_id, ImageFeatures(embedding, thumbnail))


def prepare_search_page(work_directory: Path) -> Workload:
    """Time each search from its request until the last of its twelve thumbnails has been received."""
    reuse_freed_memory()
    gallery_directory = work_directory / "served_gallery"
    image_paths = list_images(prepare_dataset(work_directory, 2048))[:400]
    _write_gallery(gallery_directory, image_paths)
    opener = build_opener(ProxyHandler({}))
    image_query: dict[str, object] = {"pictures": [base64.b64encode(Path(image_paths[0]).read_bytes()).decode()]}
    text_query: dict[str, object] = {"description": "a woman in a red jacket"}
    query_by_label: dict[str, dict[str, object]] = {
        "image": image_query,
        "text": text_query,
        "image and text": image_query | text_query,
        "relevance feedback": {"like": [1, 2], "unlike": [99]},
    }

    def time_search(base_url: str, query: dict[str, object]) -> float:
        start = time.perf_counter()
        response = opener.open(f"{base_url}api/search", json.dumps(query | {"top": 12}).encode())
        for hit in json.load(response)["hits"]:
            opener.open(f"{base_url}api/sightings/{hit['id']}/thumbnail").read()
        return time.perf_counter() - start

    def run_searches() -> str:
        start = time.perf_counter()
        command = [sys.executable, "-m", "v2e", "serve", str(gallery_directory)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                base_url = next(server.stdout or iter(())).strip()
                notes = [f"ready in {time.perf_counter() - start:.1f} s"]
                for label, query in query_by_label.items():
                    durations = [time_search(base_url, query) for _ in range(SEARCHES_PER_QUERY)]
                    notes.append(f"{label}: median {median(durations):.3f} s, max {max(durations):.3f} s")
            finally:
                server.terminate()
        disk_bytes = sum(path.stat().st_size for path in gallery_directory.rglob("*"))
        return "; ".join([*notes, f"{disk_bytes / 2**30:.1f} GiB on disk"])

    return run_searches


CASES = [
    Case(
        "default-model",
        {"v2e": prepare_v2e_embedding, "transformers": prepare_transformers_embedding},
        repeat_count=2,
        is_slow=True,
    ),
    Case("footage-hour", {"v2e": prepare_video_indexing}, repeat_count=1, warm_up=False, is_slow=True),
    Case("page-100k", {"v2e": prepare_search_page}, repeat_count=1, warm_up=False, is_slow=True),
]
