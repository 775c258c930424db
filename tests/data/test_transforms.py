import numpy as np
import pytest
import torch

from v2e.data.transforms import (
    PADDING_MODES,
    apply_random_erasing,
    apply_random_flip,
    apply_random_patch,
    apply_random_shift,
)


def create_images(count=32):
    """Return the same images on every call, and reseed torch's global generator."""
    return torch.randint(1, 200, (count, 3, 16, 8), dtype=torch.uint8, generator=torch.manual_seed(0))


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_random_shift_equals_padding_then_cropping(mode):
    offsets = set()
    buffers = {}
    apply_random_shift(255 - create_images(), 2, mode, buffers)  # fills the buffer with other images
    shifted_images = apply_random_shift(create_images(), 2, mode, buffers)
    for original, shifted in zip(create_images().numpy(), shifted_images.numpy()):
        padded = np.pad(original, ((0, 0), (2, 2), (2, 2)), mode)
        (offset,) = [(y, x) for y in range(5) for x in range(5) if (padded[:, y : y + 16, x : x + 8] == shifted).all()]
        offsets.add(offset)
    assert len(offsets) > 10


def test_random_flip_mirrors_some_images():
    flipped = apply_random_flip(create_images(), 0.5)
    is_mirrored = (flipped == create_images().flip(3)).flatten(1).all(1)
    assert 8 < is_mirrored.sum() < 24
    assert torch.equal(flipped[~is_mirrored], create_images()[~is_mirrored])


def test_random_erasing_fills_one_box_with_color():
    erased = apply_random_erasing(create_images(200), 0.5, [201, 202, 203])
    is_changed = (erased != create_images(200)).any(1)
    assert (erased.permute(0, 2, 3, 1)[is_changed] == torch.tensor([201, 202, 203])).all()
    assert torch.equal(is_changed, is_changed.any(2)[:, :, None] & is_changed.any(1)[:, None])
    areas = is_changed.float().mean((1, 2))
    assert 80 < (areas > 0).sum() < 120
    assert areas.max() < 0.42


def test_random_patch_copies_one_box_from_another_image():
    original = torch.arange(32, dtype=torch.uint8).view(32, 1, 1, 1).repeat(1, 3, 16, 8)
    patched = apply_random_patch(original.clone(), 1.0)
    is_changed = patched != original
    assert torch.equal(patched[is_changed], original.roll(16, 0)[is_changed])
    assert torch.equal(is_changed, is_changed.any(3, keepdim=True) & is_changed.any(2, keepdim=True))
    assert is_changed.flatten(1).any(1).sum() > 28
