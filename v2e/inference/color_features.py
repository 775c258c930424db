"""Color histograms of the horizontal stripes of a person crop."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS_PER_CHANNEL = 5
CHANNEL_SCALES = (1.1, 0.25, 0.2)  # of the log opponent channels: brightness, red-green and yellow-blue
BLACK_OFFSET = 16  # added before the logarithm, so that sensor noise in dark pixels does not count as color
LOG_MID_GRAY = 4.6
BODY_WIDTH_STD = 0.2  # as a fraction of the crop's width


def create_gaussian_windows(window_count: int, length: int, std: float, device: torch.device) -> Tensor:
    """Return [window_count, length]: evenly spaced windows that each sum to 1. Soft edges tolerate a loose crop."""
    positions = (torch.arange(length, device=device) + 0.5) / length
    centers = (torch.arange(window_count, device=device) + 0.5) / window_count
    return (-0.5 * ((positions - centers[:, None]) / std).square()).softmax(1)


def compute_stripe_histograms(images: Tensor, stripe_count: int = 6) -> Tensor:
    """Return unit vectors [B, stripe_count * 125] for float `images` [B, 3, H, W] in [0, 255].

    They are the square roots (the Hellinger embedding) of soft-binned joint histograms.
    """
    red, green, blue = (images + BLACK_OFFSET).log().unbind(1)
    channels = ((red + green + blue) / 3 - LOG_MID_GRAY, red - green, (red + green) / 2 - blue)
    bins = torch.arange(BINS_PER_CHANNEL, device=images.device)
    brightness, red_green, yellow_blue = (
        (1 - (((channel / scale).tanh()[..., None] + 1) * (BINS_PER_CHANNEL - 1) / 2 - bins).abs()).relu()
        for channel, scale in zip(channels, CHANNEL_SCALES)
    )
    height, width = images.shape[2:]
    brightness = brightness * create_gaussian_windows(1, width, BODY_WIDTH_STD, images.device)[..., None]
    row_histograms = (brightness.mT @ (red_green[..., None] * yellow_blue[..., None, :]).flatten(3)).flatten(2)
    histograms = create_gaussian_windows(stripe_count, height, 0.42 / stripe_count, images.device) @ row_histograms
    return F.normalize(histograms.sqrt(), dim=2).flatten(1) / stripe_count**0.5
