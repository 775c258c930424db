import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from v2e.structures import Detections
from v2e.video.batching import BatchingDetector, iterate_concurrently


def test_concurrent_calls_are_batched_by_size_and_get_their_own_results():
    batch_sizes = []

    def detect_batch(images, _zoom):
        assert len({image.shape for image in images}) == 1
        batch_sizes.append(len(images))
        return [Detections(np.zeros((1, 4)), np.array([image[0, 0]])) for image in images]

    detector = BatchingDetector(detect_batch)
    with ThreadPoolExecutor(5) as executor:
        with detector.lock:
            futures = [executor.submit(detector, np.full((4, 4 + value % 2), value), 1) for value in range(5)]
            while len(detector.pending_requests) < 5:
                time.sleep(0.001)
        assert [future.result().scores[0] for future in futures] == [0, 1, 2, 3, 4]
    assert sorted(batch_sizes) == [2, 3]


def test_iterate_concurrently_keeps_order_and_bounds_started_iterators():
    active_keys = set()

    def generate_items(key):
        active_keys.add(key)
        for index in range(key):
            assert len(active_keys) <= 2
            yield index
        active_keys.remove(key)

    results = list(iterate_concurrently({key: generate_items(key) for key in range(6)}, thread_count=2))
    for key in range(6):
        assert [item for item_key, item in results if item_key == key] == list(range(key))


def test_iterate_concurrently_propagates_errors():
    with pytest.raises(ZeroDivisionError):
        list(iterate_concurrently({"key": (1 / value for value in (1, 0))}, thread_count=2))
