from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from v2e.data.samplers import sample_cross_camera_groups, sample_identity_batches


@given(st.lists(st.integers(1, 9), min_size=3, max_size=10), st.integers(1, 4), st.integers(0, 99))
def test_identity_batch_has_p_identities_with_k_images(image_counts, instance_count, seed):
    targets = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(image_counts)), image_counts))
    batches = sample_identity_batches(targets, 3 * instance_count, instance_count, np.random.default_rng(seed))
    for batch in islice(batches, 10):
        identities, counts = np.unique(targets[batch], return_counts=True)
        assert counts.tolist() == [instance_count] * 3
        assert len(set(batch)) == sum(min(image_counts[identity], instance_count) for identity in identities)


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=9), min_size=1, max_size=6), st.integers(0, 99))
def test_cross_camera_groups_minimize_same_camera_pairs(cameras_by_identity, seed):
    targets, cameras = np.array(
        [(identity, camera) for identity, image_cameras in enumerate(cameras_by_identity) for camera in image_cameras]
    ).T
    groups = sample_cross_camera_groups(targets, cameras, 2, np.random.default_rng(seed))
    assert (targets[groups[:, 0]] == targets[groups[:, 1]]).all()
    for identity, image_cameras in enumerate(cameras_by_identity):
        pairs = groups[targets[groups[:, 0]] == identity]
        assert len(set(pairs.flat)) == max(1, len(image_cameras) // 2 * 2)
        min_same_camera_count = max(0, np.bincount(cameras[pairs].flat).max() - len(pairs))
        assert (cameras[pairs[:, 0]] == cameras[pairs[:, 1]]).sum() == min_same_camera_count
