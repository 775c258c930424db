"""Converts HLG, PQ and BT.2020 colors to SDR BT.709, with the transfer functions of ITU-R BT.2100.

libswscale can do this too, but it builds its lookup table for seconds for each output size.
"""

from functools import cache

import numpy as np
from PIL import Image, ImageFilter

PQ_TRANSFER = 16  # the code points of ITU-T H.273
HLG_TRANSFER = 18
BT2020_PRIMARIES = 9
BT709_PRIMARIES = 1
REFERENCE_WHITE_NITS = 203
HLG_PEAK_NITS = 1000
DISPLAY_GAMMA = 2.4
KNEE = 0.8  # the fraction of reference white above which highlights are compressed
TABLE_SIZE = 52  # every fifth 8-bit value
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def needs_conversion(transfer: int, primaries: int) -> bool:
    return transfer in (PQ_TRANSFER, HLG_TRANSFER) or primaries == BT2020_PRIMARIES


def convert_to_sdr(pixels: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Convert uint8 RGB [H, W, 3]."""
    return np.array(Image.fromarray(pixels).filter(_build_lookup_table(transfer, primaries)))


@cache
def _build_lookup_table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    blue, green, red = np.meshgrid(*[np.linspace(0, 1, TABLE_SIZE)] * 3, indexing="ij")
    light = _convert_to_linear(np.stack([red, green, blue], -1), transfer)
    if primaries != BT709_PRIMARIES:  # HDR without stated primaries is BT.2020
        light = (light @ BT2020_TO_BT709.T).clip(0)
    if transfer in (PQ_TRANSFER, HLG_TRANSFER):  # one factor for all channels preserves the hue
        peak = light.max(-1, keepdims=True).clip(KNEE)
        light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    return ImageFilter.Color3DLUT(TABLE_SIZE, (light.clip(0, 1) ** (1 / DISPLAY_GAMMA)).astype(np.float32))


def _convert_to_linear(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return the display light of [..., 3] values in [0, 1], as a fraction of reference white."""
    if transfer == PQ_TRANSFER:
        power = signal ** (1 / 78.84375)
        nits = 10000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    elif transfer == HLG_TRANSFER:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = HLG_PEAK_NITS * scene * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2
    else:
        nits = REFERENCE_WHITE_NITS * signal**DISPLAY_GAMMA
    return np.asarray(nits / REFERENCE_WHITE_NITS)
