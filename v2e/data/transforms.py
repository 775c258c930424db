"""Training augmentation on whole uint8 batches [B, 3, H, W], on the device that holds them.

Random numbers come from torch's CPU generator, so no transform waits for the GPU. Transforms may modify their input.
Shifting, flipping, erasing and pasting take a fixed number of operations, regardless of the batch size.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from fastreid.config import CfgNode
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from v2e.errors import ConfigError, create_unknown_name_error
from v2e.utils.device import to_device

Augmentation = Callable[[Tensor], Tensor]
PaddingBuffers = dict[tuple[torch.Size, torch.device], Tensor]
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def build_augmentations(cfg: CfgNode) -> list[Augmentation]:
    """Return the transforms that fast-reid's INPUT keys enable, in fast-reid's order."""
    options = cfg.INPUT
    transforms: list[Augmentation] = []
    if options.AUTOAUG.ENABLED:
        policy = v2.AutoAugment(interpolation=InterpolationMode.BILINEAR, fill=128)
        transforms.append(partial(apply_per_image, transform=policy, probability=options.AUTOAUG.PROB))
    if options.CROP.ENABLED:
        crop = v2.RandomResizedCrop(
            options.CROP.SIZE, options.CROP.SCALE, options.CROP.RATIO, InterpolationMode.BICUBIC
        )
        transforms.append(lambda images: torch.stack([crop(image) for image in images]))
    if options.PADDING.ENABLED:
        if options.PADDING.MODE not in PADDING_MODES:
            raise create_unknown_name_error(
                "INPUT.PADDING.MODE", options.PADDING.MODE, PADDING_MODES, error_type=ConfigError
            )
        transforms.append(
            partial(apply_random_shift, padding=options.PADDING.SIZE, mode=options.PADDING.MODE, buffers={})
        )
    if options.FLIP.ENABLED:
        transforms.append(partial(apply_random_flip, probability=options.FLIP.PROB))
    if options.CJ.ENABLED:
        jitter = v2.ColorJitter(options.CJ.BRIGHTNESS, options.CJ.CONTRAST, options.CJ.SATURATION, options.CJ.HUE)
        transforms.append(partial(apply_per_image, transform=jitter, probability=options.CJ.PROB))
    if options.AFFINE.ENABLED:
        transforms.append(
            partial(apply_per_image, transform=v2.RandomAffine(10, scale=(0.9, 1.1), shear=0.1), probability=1)
        )
    if options.AUGMIX.ENABLED:
        mix = v2.AugMix(severity=1, chain_depth=1, alpha=0.1)
        transforms.append(partial(apply_per_image, transform=mix, probability=options.AUGMIX.PROB))
    if options.REA.ENABLED:
        transforms.append(partial(apply_random_erasing, probability=options.REA.PROB, color=options.REA.VALUE))
    if options.RPT.ENABLED:
        transforms.append(partial(apply_random_patch, probability=options.RPT.PROB))
    return transforms


def apply_random_shift(
    images: Tensor, padding: int, mode: str = "constant", buffers: PaddingBuffers | None = None
) -> Tensor:
    """Pad by `padding` and crop at a random offset. `buffers` caches the zero-padded tensor between calls."""
    batch_size, _, height, width = images.shape
    buffer_key = (images.shape, images.device)
    if buffers is not None and buffer_key in buffers:
        padded = buffers[buffer_key]
        padded[:, :, padding : padding + height, padding : padding + width] = images
    else:
        padded = v2.functional.pad(images, [padding], padding_mode=mode).contiguous()
        if buffers is not None and mode == "constant":
            buffers[buffer_key] = padded
    image_stride, channel_stride, row_stride, _ = padded.stride()
    tops, lefts = torch.randint(2 * padding + 1, (2, batch_size))
    offsets = torch.arange(batch_size) * image_stride + tops * row_stride + lefts
    # A view of the crop that starts at each byte. On a CPU, index_select copies whole rows; gather goes byte by byte.
    offset_count = (batch_size - 1) * image_stride + 2 * padding * (row_stride + 1) + 1
    crops = padded.as_strided((offset_count, 3, height, width), (1, channel_stride, row_stride, 1))
    return crops.index_select(0, to_device(offsets, images.device))


def apply_random_flip(images: Tensor, probability: float) -> Tensor:
    is_flipped = torch.rand(len(images), 1, 1, 1) < probability
    return _replace_where(images, images.flip(3), _build_mask(is_flipped, images.device))


def apply_random_erasing(images: Tensor, probability: float, color: Sequence[float]) -> Tensor:
    """Random erasing (Zhong et al., 2020): fill a box of 2% to 33% of the image with `color`."""
    mask = _draw_box_mask(images, probability, area_range=(0.02, 0.33), max_aspect=3.3)
    complement = to_device(~torch.tensor(color).round().to(torch.uint8).view(3, 1, 1), images.device)
    # In the box, the first pass gives 255. The second adds 255 * complement, which is -complement modulo 256.
    return images.bitwise_or_(mask).addcmul_(mask, complement)


def apply_random_patch(images: Tensor, probability: float) -> Tensor:
    """Occlude a random box with the same box of another image in the batch."""
    mask = _draw_box_mask(images, probability, area_range=(0.01, 0.5), max_aspect=10)
    return _replace_where(images, images.roll(len(images) // 2, 0), mask)


def apply_per_image(images: Tensor, transform: Augmentation, probability: float) -> Tensor:
    """Apply a torchvision transform, which draws its parameters once per call, to each image with `probability`."""
    for index in (torch.rand(len(images)) < probability).nonzero()[:, 0].tolist():
        images[index] = transform(images[index])
    return images


def _draw_box_mask(images: Tensor, probability: float, area_range: tuple[float, float], max_aspect: float) -> Tensor:
    """Return a mask [B, 1, H, W] that has one random box in each image with `probability`."""
    batch_size, _, height, width = images.shape
    candidate_shape = (batch_size, 10)  # the first candidate box that fits is used
    areas = torch.empty(candidate_shape).uniform_(*area_range) * height * width
    aspects = torch.empty(candidate_shape).uniform_(-math.log(max_aspect), math.log(max_aspect)).exp()
    sizes = torch.stack([areas * aspects, areas / aspects], 2).sqrt().round()
    limits = torch.tensor([height, width])
    has_fit, first_fit = (sizes < limits).all(2).max(1)
    size = sizes[torch.arange(batch_size), first_fit]
    is_selected = has_fit & (torch.rand(batch_size) < probability)
    start = (torch.rand(batch_size, 2) * (limits - size + 1)).floor()
    end = start + size * is_selected[:, None]
    rows, columns = (
        _build_mask((start[:, [axis]] <= positions) & (positions < end[:, [axis]]), images.device)
        for axis, positions in enumerate([torch.arange(height), torch.arange(width)])
    )
    return rows[:, None, :, None] & columns[:, None, None, :]


def _build_mask(condition: Tensor, device: torch.device) -> Tensor:
    """Return uint8 on `device`, with all bits set where `condition` is true."""
    return to_device(condition.to(torch.uint8) * 255, device)


def _replace_where(images: Tensor, replacement: Tensor, mask: Tensor) -> Tensor:
    """Compute `where(mask, replacement, images)` in place. Overwrites `replacement`.

    On a CPU, torch vectorizes bitwise operations on uint8 but not `where`, which takes 15 times as long.
    """
    return images.bitwise_xor_(replacement.bitwise_xor_(images).bitwise_and_(mask))
