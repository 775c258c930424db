"""The flat files that a large gallery is searched from. They may be deleted: the next update rebuilds them.

The database stores how many of their rows are valid, and which sightings are stale. Rows can therefore be appended,
and erased in place, while other processes read the files. No file is ever truncated, which Windows refuses while
another process has it mapped.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TypedDict
from zipfile import BadZipFile

import numpy as np

from v2e.gallery.index.ivf import FILTER_FRACTIONS, IVFIndex, IVFQuantizer
from v2e.gallery.index.vector_index import ROW_DTYPE, Segment, find_exact_neighbors, read_rows
from v2e.io.files import atomic_write
from v2e.io.serializer import Serializer

CACHE_NAME_PATTERN = re.compile(r"cache-[0-9a-f]{16}")
ROWS_FILE = "rows"
EMBEDDINGS_FILE = "vectors"
DESCRIPTION_FEATURES_FILE = "logits"
PROJECTED_EMBEDDINGS_FILE = "sketches"
QUANTIZER_FILE = "sketcher.npz"
QUANTIZER_SERIALIZER = Serializer(
    IVFQuantizer, projection="projection", centroids="centroids", max_scanned_vectors="budgets"
)
SIGNATURE_FILE = "signature"
MAX_TUNING_QUERIES = 256
ERASED_ID = -1  # not 0, which identifies a zero-filled region of the file
SAMPLED_ROW_COUNT = 16  # rows that are checked each time a cache is opened
BLOCK_BYTES = 2**24


class CacheDescriptor(TypedDict):
    """What the database stores of a cache. The keys are part of the file format."""

    name: str  # of the cache's directory
    rows: int  # the number of valid rows
    widths: dict[str, int]  # the column count of each float32 file, by file name


def open_cache(gallery_directory: Path, cache: CacheDescriptor | None) -> Segment | None:
    """Memory-map the cache, or return None if it is missing or incomplete, or if a sample of its rows is corrupt."""
    segment = _map_cache(gallery_directory, cache)
    if segment is None or not segment.rows["id"].all():
        return None
    live_rows = np.flatnonzero(segment.rows["id"] > 0)
    sampled_rows = live_rows[:: -max(1, len(live_rows) // SAMPLED_ROW_COUNT)]  # starts at the last row
    return segment if _are_rows_intact(segment, sampled_rows) else None


def build_cache(
    gallery_directory: Path, segments: Iterable[Segment], quantizer: IVFQuantizer | None
) -> CacheDescriptor:
    """Write `segments` to a new cache. With a `quantizer`, also build an IVF index and tune its scan limits."""
    empty_cache = CacheDescriptor(name=f"cache-{secrets.token_hex(8)}", rows=0, widths={})
    cache_directory = gallery_directory / empty_cache["name"]
    cache_directory.mkdir()
    cache = _append_segments(gallery_directory, empty_cache, segments, quantizer)
    if quantizer is not None:
        save_quantizer(cache_directory, quantizer)
        cached_segment = _map_cache(gallery_directory, cache)
        assert cached_segment is not None
        quantizer.max_scanned_vectors = _measure_scan_limits(cached_segment)
        save_quantizer(cache_directory, quantizer)
    _write_signature(cache_directory)
    return cache


def extend_cache(gallery_directory: Path, cache: CacheDescriptor, segments: Iterable[Segment]) -> CacheDescriptor:
    has_ivf_index = PROJECTED_EMBEDDINGS_FILE in cache["widths"]
    quantizer = load_quantizer(gallery_directory / cache["name"]) if has_ivf_index else None
    cache = _append_segments(gallery_directory, cache, segments, quantizer)
    _write_signature(gallery_directory / cache["name"])
    return cache


def erase_cached_rows(gallery_directory: Path, cache: CacheDescriptor, sighting_ids: Sequence[int]) -> None:
    """Overwrite the rows of `sighting_ids` with zeros, and any rows that a killed update appended."""
    cached_segment = _map_cache(gallery_directory, cache)
    if cached_segment is None:
        return
    rows = np.flatnonzero(np.isin(cached_segment.rows["id"], sighting_ids)).tolist()
    erased_row_by_file = {file_name: bytes(4 * column_count) for file_name, column_count in cache["widths"].items()}
    erased_labels = np.zeros(1, ROW_DTYPE)
    erased_labels["id"] = ERASED_ID
    erased_row_by_file[ROWS_FILE] = erased_labels.tobytes()  # last, so that the ids still locate the rows after a kill
    for file_name, erased_row in erased_row_by_file.items():
        with open(gallery_directory / cache["name"] / file_name, "r+b", buffering=0) as file:
            _fill_with_zeros(file, cache["rows"] * len(erased_row))
            for row in rows:
                file.seek(row * len(erased_row))
                file.write(erased_row)
            os.fsync(file.fileno())
    _write_signature(gallery_directory / cache["name"])


def delete_unused_caches(gallery_directory: Path, cache: CacheDescriptor | None) -> None:
    """Delete all caches except `cache`, and that one too if it is incomplete or corrupt."""
    used_name = cache["name"] if cache and _verify_cache(gallery_directory, cache) else None
    for path in gallery_directory.iterdir():
        if CACHE_NAME_PATTERN.fullmatch(path.name) and path.name != used_name:
            try:
                shutil.rmtree(path)
            except PermissionError:  # on Windows, another process has it mapped. The next update retries.
                for file_path in path.iterdir():
                    with file_path.open("r+b") as file:
                        _fill_with_zeros(file, 0)


def load_quantizer(cache_directory: Path) -> IVFQuantizer:
    with np.load(cache_directory / QUANTIZER_FILE) as arrays:
        return QUANTIZER_SERIALIZER.from_dict(arrays)


def save_quantizer(cache_directory: Path, quantizer: IVFQuantizer) -> None:
    with atomic_write(cache_directory / QUANTIZER_FILE) as file:
        np.savez(file, **QUANTIZER_SERIALIZER.to_dict(quantizer))


def _map_cache(gallery_directory: Path, cache: CacheDescriptor | None) -> Segment | None:
    if cache is None or not CACHE_NAME_PATTERN.fullmatch(cache["name"]):
        return None
    cache_directory = gallery_directory / cache["name"]
    row_count = cache["rows"]
    ivf_index = None
    try:
        rows = np.memmap(cache_directory / ROWS_FILE, ROW_DTYPE, "r", shape=(row_count,))
        arrays = {
            file_name: np.memmap(cache_directory / file_name, "<f4", "r", shape=(row_count, column_count))
            for file_name, column_count in cache["widths"].items()
        }
        if PROJECTED_EMBEDDINGS_FILE in arrays:
            ivf_index = IVFIndex(load_quantizer(cache_directory), arrays[PROJECTED_EMBEDDINGS_FILE], rows["cell"])
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
    return Segment(rows, arrays[EMBEDDINGS_FILE], arrays.get(DESCRIPTION_FEATURES_FILE), ivf_index)


def _verify_cache(gallery_directory: Path, cache: CacheDescriptor) -> bool:
    """Return whether the cache is intact. All rows are read only if its files were copied or modified externally."""
    segment = open_cache(gallery_directory, cache)
    if segment is None:
        return False
    cache_directory = gallery_directory / cache["name"]
    with suppress(OSError):
        if (cache_directory / SIGNATURE_FILE).read_bytes() == _compute_signature(cache_directory):
            return True
    live_rows = np.flatnonzero(segment.rows["id"] > 0)
    blocks = np.array_split(live_rows, 1 + segment.embeddings.nbytes // BLOCK_BYTES)
    is_intact = all(_are_rows_intact(segment, block) for block in blocks)
    if is_intact:
        _write_signature(cache_directory)
    return is_intact


def _are_rows_intact(segment: Segment, rows: np.ndarray) -> bool:
    """Return whether the embeddings of `rows` have unit length, and none of their other arrays is zero-filled."""
    embeddings = read_rows(segment.embeddings, rows)
    projected_embeddings = segment.ivf_index.projected_embeddings if segment.ivf_index else None
    other_arrays = [segment.description_features, projected_embeddings]
    return np.allclose(np.einsum("ij,ij->i", embeddings, embeddings), 1, atol=1e-3) and all(
        read_rows(array, rows).any(1).all() for array in other_arrays if array is not None
    )


def _compute_signature(cache_directory: Path) -> bytes:
    """Return the `stat` fields that change if one of the cache's files is written or copied."""
    stats = [path.stat() for path in sorted(cache_directory.iterdir()) if path.name != SIGNATURE_FILE]
    return repr([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]).encode()


def _write_signature(cache_directory: Path) -> None:
    (cache_directory / SIGNATURE_FILE).write_bytes(_compute_signature(cache_directory))


def _fill_with_zeros(file: IO[bytes], start_offset: int) -> None:
    """Overwrite `file` from `start_offset` to its end."""
    size = file.seek(0, os.SEEK_END)
    file.seek(start_offset)
    for offset in range(start_offset, size, BLOCK_BYTES):
        file.write(bytes(min(BLOCK_BYTES, size - offset)))


def _append_segments(
    gallery_directory: Path, cache: CacheDescriptor, segments: Iterable[Segment], quantizer: IVFQuantizer | None
) -> CacheDescriptor:
    row_count = cache["rows"]
    column_counts = dict(cache["widths"])
    files: dict[str, IO[bytes]] = {}
    mode = "r+b" if cache["rows"] else "wb"
    with ExitStack() as stack:
        for segment in segments:
            arrays = {EMBEDDINGS_FILE: segment.embeddings}
            if segment.description_features is not None:
                arrays[DESCRIPTION_FEATURES_FILE] = segment.description_features
            if quantizer is not None:
                projected_embeddings, cells = quantizer.encode_embeddings(segment.embeddings)
                arrays[PROJECTED_EMBEDDINGS_FILE] = projected_embeddings
                segment.rows["cell"] = cells
            column_counts = {file_name: array.shape[1] for file_name, array in arrays.items()}
            arrays = {file_name: array.astype("<f4") for file_name, array in arrays.items()}
            arrays[ROWS_FILE] = segment.rows
            for file_name, array in arrays.items():
                if file_name not in files:
                    path = gallery_directory / cache["name"] / file_name
                    files[file_name] = stack.enter_context(open(path, mode))
                    files[file_name].seek(cache["rows"] * array[:1].nbytes)  # a killed update may have appended rows
                files[file_name].write(array.data)
            row_count += len(segment.rows)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    return CacheDescriptor(name=cache["name"], rows=row_count, widths=column_counts)


def _measure_scan_limits(segment: Segment) -> np.ndarray:
    """Return a scan limit per filter fraction, measured with gallery rows as queries and filters that exclude them."""
    assert segment.ivf_index is not None
    rng = np.random.default_rng(0)
    row_count = len(segment.rows)
    query_rows = rng.permutation(row_count)[: min(MAX_TUNING_QUERIES, row_count // 10)]
    random_ranks = rng.permutation(row_count) / row_count
    random_ranks[query_rows] = 1
    queries = read_rows(segment.embeddings, query_rows)
    scan_limits = []
    for fraction in FILTER_FRACTIONS:
        allowed = random_ranks < fraction
        true_neighbors = find_exact_neighbors(queries, segment.embeddings, 10, allowed).positions
        scan_limits.append(segment.ivf_index.measure_scan_limit(queries, true_neighbors, allowed))
    return np.array(scan_limits)
