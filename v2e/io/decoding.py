"""Decodes batches of images, and prefetches them on worker threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from v2e.io.images import ImageLike, UnreadableImageError, read_pixels


class DecodedBatch(NamedTuple):
    pixels: np.ndarray  # uint8 [B, H, W, 3]; zeros for an unreadable image
    failures: dict[int, UnreadableImageError]  # by index in the batch

    def get_pixels_or_raise(self) -> np.ndarray:
        """Return `pixels`, or raise the first of `failures`."""
        for error in self.failures.values():
            raise error
        return self.pixels


def decode_batch(sources: Sequence[ImageLike], size: Sequence[int]) -> DecodedBatch:
    """Decode `sources` and resize them to `size` = (height, width). Unreadable images are recorded, not raised."""
    batch = DecodedBatch(np.empty((len(sources), size[0], size[1], 3), np.uint8), {})
    for index, source in enumerate(sources):
        try:
            batch.pixels[index] = read_pixels(source, size)
        except UnreadableImageError as error:
            batch.pixels[index] = 0
            batch.failures[index] = error
    return batch


def prefetch_decoded_batches[Key](
    batches: Iterable[tuple[Key, Sequence[ImageLike]]], size: Sequence[int], worker_count: int = 8
) -> Iterator[tuple[Key, DecodedBatch]]:
    return prefetch_map(batches, partial(decode_batch, size=size), worker_count)


def prefetch_map[Key, Batch, Result](
    batches: Iterable[tuple[Key, Batch]], function: Callable[[Batch], Result], worker_count: int
) -> Iterator[tuple[Key, Result]]:
    """Yield `(key, function(batch))` in order, computing up to `worker_count` results in advance.

    Pillow releases the GIL, so threads replace a data loader's worker processes.
    """
    worker_count = max(1, min(worker_count, os.cpu_count() or 1))
    pending: deque[tuple[Key, Future[Result]]] = deque()
    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="decode")
    try:
        for index, (key, batch) in enumerate(batches):
            pending.append((key, executor.submit(function, batch)))
            # The first batch runs alone, which minimizes the latency of the first result.
            if len(pending) > worker_count or index == 0:
                oldest_key, future = pending.popleft()
                yield oldest_key, future.result()
        for oldest_key, future in pending:
            yield oldest_key, future.result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
