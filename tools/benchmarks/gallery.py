"""Benchmarks of large galleries: building, opening, searching, adding and removing."""

import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from tools.benchmarks.harness import Case, Setup, Workload, read_memory_mib
from tools.benchmarks.inputs import generate_embedding_chunks, generate_embeddings
from v2e.checkpoints.metadata import Metadata
from v2e.data.agreid_format import ATTRIBUTE_GROUPS
from v2e.description.attributes.classifier import AttributeClassifier
from v2e.gallery.gallery import Gallery
from v2e.gallery.ingest.refit import edit_gallery
from v2e.gallery.storage.entries import FileSignature, ImageEntry, ImageFeatures, SourceKind, SourceManifest
from v2e.gallery.storage.model_store import StoredModel
from v2e.inference.model import Model
from v2e.retrieval.similarity import l2_normalize
from v2e.structures.attributes import AttributeSchema

CAMERA_COUNT = 6
IMAGES_PER_IDENTITY = 20
QUERY_COUNT = 200
START_TIMESTAMP = 1_780_000_000
EMBEDDING_DIM = 768
SEARCHABLE_GROUPS = {group: values[:-1] for group, values in ATTRIBUTE_GROUPS.items() if group != "ethnic"}
CAMERA_OFFSETS = 0.4 * l2_normalize(np.random.default_rng(3).standard_normal((CAMERA_COUNT, EMBEDDING_DIM), np.float32))


class RandomModel(Model):
    """Returns random embeddings in negligible time, so that only the gallery is measured."""

    path = Path("random_model.pth")
    input_size = (8, 4)
    fingerprint = "0" * 32

    def __init__(self) -> None:
        self.rng = np.random.default_rng()
        schema = AttributeSchema.create_one_hot(SEARCHABLE_GROUPS)
        weights = np.random.default_rng(0).standard_normal((EMBEDDING_DIM, len(schema)), np.float32)
        self.metadata = Metadata(attribute_classifier=AttributeClassifier(schema, weights, weights[0]))

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return l2_normalize(self.rng.standard_normal((len(pixels), EMBEDDING_DIM), np.float32))

    def save(self, path: Path) -> None:
        path.touch()


def _get_gallery_directory(work_directory: Path, sighting_count: int) -> Path:
    return work_directory / f"gallery{sighting_count}"


def _write_gallery(directory: Path, sighting_count: int) -> None:
    """Write one sighting for each second, cycling through the cameras, each with a thumbnail of realistic size."""
    rng = np.random.default_rng(0)
    written_count = 0
    with edit_gallery(directory, StoredModel.from_model(RandomModel())) as writer:
        for chunk, _ in generate_embedding_chunks(sighting_count, sighting_count // IMAGES_PER_IDENTITY, seed=1):
            with writer.transaction():
                source_ids = [
                    writer.upsert_source(SourceManifest(f"/images/cam{camera}", SourceKind.DIRECTORY, []))
                    for camera in range(CAMERA_COUNT)
                ]
                cameras = (written_count + np.arange(len(chunk))) % CAMERA_COUNT
                for embedding in l2_normalize(chunk + CAMERA_OFFSETS[cameras]):
                    camera = written_count % CAMERA_COUNT
                    written_count += 1
                    entry = ImageEntry(
                        f"/images/cam{camera}/{written_count // 10_000}/{written_count}.jpg",
                        f"cam{camera}",
                        START_TIMESTAMP + written_count,
                        file_signature=FileSignature(9000, written_count, written_count),
                        key=rng.bytes(16),
                    )
                    writer.put_image(entry, source_ids[camera], ImageFeatures(embedding, rng.bytes(2200)))


def prepare_build(sighting_count: int, work_directory: Path) -> Workload:
    directory = _get_gallery_directory(work_directory, sighting_count)

    def build_gallery() -> str:
        _write_gallery(directory, sighting_count)
        disk_bytes = sum(path.stat().st_size for path in directory.rglob("*"))
        return f"{disk_bytes / 2**30:.1f} GiB on disk"

    return build_gallery


def prepare_search(sighting_count: int, work_directory: Path) -> Workload:
    """Search the gallery that `prepare_build`'s workload wrote, with and without filters."""
    queries = generate_embeddings(QUERY_COUNT, sighting_count // IMAGES_PER_IDENTITY, seed=2)[0]
    queries += CAMERA_OFFSETS[np.arange(QUERY_COUNT) % CAMERA_COUNT]
    middle_timestamp = START_TIMESTAMP + sighting_count // 2
    filters_by_label: dict[str, dict[str, Any]] = {
        "all": {},
        "one camera in six": {"camera": "cam2"},
        "half the time": {"since": middle_timestamp},
        "a twentieth of the time": {"since": middle_timestamp, "until": START_TIMESTAMP + sighting_count * 11 // 20},
    }

    def run_searches() -> str:
        start = time.perf_counter()
        gallery = Gallery.open(_get_gallery_directory(work_directory, sighting_count))
        gallery.search_vectors(queries[:1])
        notes = [f"open and first query {time.perf_counter() - start:.2f} s"]
        results = {}
        latencies_ms = {}
        for label, filters in filters_by_label.items():
            start = time.perf_counter()
            results[label] = [gallery.search_vectors(query[None], **filters)[0] for query in queries]
            latencies_ms[label] = 1000 * (time.perf_counter() - start) / QUERY_COUNT
        notes.append(f"peak process memory {read_memory_mib('VmHWM'):.0f} MiB")
        for label, filters in filters_by_label.items():
            exact_results = gallery.search_vectors(queries, exact=True, **filters)
            recalls = [
                len({hit.id for hit in hits} & {hit.id for hit in exact_hits}) / 10
                for hits, exact_hits in zip(results[label], exact_results)
            ]
            notes.append(f"{label}: {latencies_ms[label]:.1f} ms at recall@10 {np.mean(recalls):.3f}")
        return "; ".join(notes)

    return run_searches


def prepare_update(sighting_count: int, work_directory: Path) -> Workload:
    """Add 100 images five times, then remove 100 randomly chosen sightings five times."""
    directory = _get_gallery_directory(work_directory, sighting_count)
    model = RandomModel()
    rng = np.random.default_rng(0)
    sources = [work_directory / f"new{sighting_count}-{index}" for index in range(5)]
    for source in sources:
        source.mkdir()
        for index in range(100):
            image = Image.fromarray(rng.integers(0, 256, (8, 4, 3), np.uint8))
            image.resize((64, 128), Image.Resampling.BICUBIC).save(source / f"{index}.jpg")
    additions = [partial(Gallery.build, directory, source, model, camera="cam1") for source in sources]
    id_batches = (rng.permutation(sighting_count)[:500] + 1).reshape(5, -1)
    removals = [partial(Gallery.open(directory).remove, ids) for ids in id_batches]
    return lambda: f"adding 100: {_measure_updates(additions)}; removing 100: {_measure_updates(removals)}"


def _measure_updates(updates: Sequence[Workload]) -> str:
    """Run `updates`, and return a note of their median time and median bytes written."""
    durations = []
    written_bytes = []
    for update in updates:
        initial_bytes = _read_written_bytes()
        start = time.perf_counter()
        update()
        durations.append(time.perf_counter() - start)
        written_bytes.append(_read_written_bytes() - initial_bytes)
    return f"{median(durations):.3f} s, {median(written_bytes) / 1e6:.1f} MB written"


def _read_written_bytes() -> int:
    counters = dict(re.findall(r"(\w+): (\d+)", Path("/proc/self/io").read_text()))
    return int(counters["wchar"])


def prepare_attribute_search(sighting_count: int, work_directory: Path) -> Workload:
    """Search for a description that states every searchable attribute group of AG-ReID.v2."""
    directory = _get_gallery_directory(work_directory, sighting_count)
    if not directory.exists():
        _write_gallery(directory, sighting_count)
    return partial(Gallery.open(directory).describe, {group: values[0] for group, values in SEARCHABLE_GROUPS.items()})


def _build_case(name: str, sighting_count: int) -> Case:
    variants: dict[str, Setup] = {
        "build": partial(prepare_build, sighting_count),
        "search": partial(prepare_search, sighting_count),
        "change": partial(prepare_update, sighting_count),
    }
    return Case(name, variants, repeat_count=1, warm_up=False, is_slow=True)


CASES = [
    _build_case("gallery-100k", 100_000),
    _build_case("gallery-million", 1_000_000),
    Case(
        "gallery-describe",
        {"v2e": partial(prepare_attribute_search, 100_000)},
        repeat_count=21,
        scaling_pair=(partial(prepare_attribute_search, 10_000), partial(prepare_attribute_search, 100_000)),
    ),
]
