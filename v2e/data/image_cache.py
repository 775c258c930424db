"""Decodes the training images, and caches them in RAM or GPU memory if they fit."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from fastreid.utils import comm

from v2e.io.decoding import prefetch_map
from v2e.io.images import open_rgb
from v2e.utils.device import to_device

MAX_PROCESSES_PER_MACHINE = 8  # assumed when dividing the RAM


def move_batch_to_device(batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    return {key: to_device(value, device) if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def select_batch_labels(labels: Mapping[str, np.ndarray], rows: Any, device: torch.device) -> dict[str, Any]:
    """Return `rows` of each array in `labels`: numbers as tensors on `device`, and strings as lists."""
    return {
        key: values[rows].tolist() if values.dtype == object else to_device(torch.from_numpy(values[rows]), device)
        for key, values in labels.items()
    }


class ImageCache:
    """Provides uint8 batches on `device`. An image is cached on first use, for the rest of the run.

    The cache uses at most `cache_fraction` of the free memory: in RAM, or on the GPU after `move_cache_to_device`.
    If it does not fit, `pixels` is None and every batch is decoded.
    """

    def __init__(
        self, paths: Sequence[str], size: Sequence[int], device: torch.device, cache_fraction: float, worker_count: int
    ) -> None:
        self.paths = paths
        self.size = size
        self.device = device
        self.worker_count = worker_count
        self.cache_fraction = cache_fraction
        self.cache_shape = (len(paths), 3, *size)
        self.cache_bytes = math.prod(self.cache_shape)
        # Processes on one machine share its RAM.
        available_bytes = psutil.virtual_memory().available / min(comm.get_world_size(), MAX_PROCESSES_PER_MACHINE)
        fits_in_ram = self.cache_bytes <= available_bytes * cache_fraction
        # Allocated by NumPy, which requests huge pages.
        self._reset_cache(torch.from_numpy(np.empty(self.cache_shape, np.uint8)) if fits_in_ram else None)

    def move_cache_to_device(self, available_bytes: float) -> bool:
        """Start an empty cache on the GPU if it fits, and return whether that happened.

        Iterators from earlier calls of `iter_batches` must then be discarded.
        """
        is_on_device = self.pixels is not None and self.pixels.is_cuda
        if is_on_device or self.cache_bytes > available_bytes * self.cache_fraction:
            return False
        self._reset_cache(torch.empty(self.cache_shape, dtype=torch.uint8, device=self.device))
        return True

    def iter_batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield each array of indices with a newly allocated uint8 tensor [B, 3, H, W] of its images."""
        requests = self._iter_decode_requests(index_batches)
        for (indices, decoded_indices), pixels in prefetch_map(requests, self._decode_images, self.worker_count):
            if self.pixels is not None:
                self._store_images(decoded_indices, pixels)
                cache_rows = to_device(torch.from_numpy(self._row_by_index[indices]), self.pixels.device)
                pixels = self.pixels.index_select(0, cache_rows)
            yield indices, to_device(pixels, self.device)

    def _reset_cache(self, pixels: torch.Tensor | None) -> None:
        self.pixels = pixels
        # Images are stored in order of first use, so that each batch is one contiguous copy. -1 means not cached.
        self._row_by_index = np.full(len(self.paths), -1)
        self._cached_count = 0

    def _decode_images(self, paths: Sequence[str]) -> torch.Tensor:
        """Decode and resize `paths`. torch's bicubic filter equals Pillow's up to rounding, and is 5 times as fast."""
        batch = np.empty((len(paths), 3, *self.size), np.uint8)
        for output, path in zip(batch, paths):
            pixels = torch.from_numpy(np.array(open_rgb(path))[None]).permute(0, 3, 1, 2)
            if pixels.shape[2:] != output.shape[1:]:
                pixels = F.interpolate(pixels, output.shape[1:], mode="bicubic", antialias=True)
            output[:] = pixels.numpy()[0]
        return torch.from_numpy(batch)

    def _store_images(self, indices: np.ndarray, pixels: torch.Tensor) -> None:
        is_new = self._row_by_index[indices] < 0  # all true, unless another iterator has stored some of them
        if self.pixels is not None and is_new.any():
            start = self._cached_count
            self._cached_count += int(is_new.sum())
            new_pixels = pixels if is_new.all() else pixels[is_new]
            self.pixels[start : self._cached_count] = to_device(new_pixels, self.pixels.device)
            self._row_by_index[indices[is_new]] = np.arange(start, self._cached_count)

    def _iter_decode_requests(
        self, index_batches: Iterable[np.ndarray]
    ) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], list[str]]]:
        """Yield `((indices, indices to decode), paths to decode)` for each batch."""
        is_requested = self._row_by_index >= 0
        for indices in index_batches:
            if self.pixels is None:
                missing_indices = indices
            else:
                missing_indices = np.unique(indices[~is_requested[indices]])
                is_requested[missing_indices] = True
            yield (indices, missing_indices), [self.paths[index] for index in missing_indices]
