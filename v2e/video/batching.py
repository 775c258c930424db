"""Scans several videos in threads, and joins their detector calls into batches, which a GPU needs to be occupied."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from v2e.structures import Detections

BatchDetectFunction = Callable[[Sequence[np.ndarray], float], list[Detections]]  # see `Detector.detect_batch`


@dataclass(eq=False)
class DetectionRequest:
    pixels: np.ndarray
    zoom: float
    result: Future[Detections] = field(default_factory=Future)


class BatchingDetector:
    """A thread-safe detect function. Calls that arrive while a batch runs form the next batches, by size and zoom."""

    def __init__(self, detect_batch: BatchDetectFunction) -> None:
        self.detect_batch = detect_batch
        self.pending_requests: list[DetectionRequest] = []
        self.lock = Lock()

    def __call__(self, pixels: np.ndarray, zoom: float) -> Detections:
        request = DetectionRequest(pixels, zoom)
        self.pending_requests.append(request)
        with self.lock:
            if not request.result.done():
                self._run_batch(pixels.shape, zoom)
        return request.result.result()

    def _run_batch(self, shape: tuple[int, ...], zoom: float) -> None:
        """If the batch fails, its other requests stay pending, and their own threads retry them."""
        batch = [item for item in self.pending_requests.copy() if (item.pixels.shape, item.zoom) == (shape, zoom)]
        for request, detections in zip(batch, self.detect_batch([item.pixels for item in batch], zoom)):
            self.pending_requests.remove(request)
            request.result.set_result(detections)


def iterate_concurrently[Key, Item](
    iterators: Mapping[Key, Iterator[Item]], thread_count: int
) -> Iterator[tuple[Key, Item]]:
    """Advance up to `thread_count` of `iterators` at once, and yield each one's items in order. No item may be None."""
    waiting_keys = list(reversed(list(iterators)))
    key_by_future: dict[Future[Item | None], Key] = {}
    with ThreadPoolExecutor(thread_count) as executor:
        while waiting_keys or key_by_future:
            while waiting_keys and len(key_by_future) < thread_count:
                key = waiting_keys.pop()
                key_by_future[executor.submit(_get_next_item, iterators[key])] = key
            for future in wait(key_by_future, return_when=FIRST_COMPLETED).done:
                key = key_by_future.pop(future)
                item = future.result()
                if item is not None:
                    yield key, item
                    waiting_keys.append(key)


def _get_next_item[Item](iterator: Iterator[Item]) -> Item | None:
    return next(iterator, None)
