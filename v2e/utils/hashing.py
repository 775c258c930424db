"""Hashes that test files and values for equality without revealing their content."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence

import numpy as np

from v2e.utils.paths import PathLike

TAIL_BYTES = 4096  # the end of an image file is pixel data, whereas its start may be only the header
UNREADABLE_FINGERPRINT = bytes(8)


def compute_image_fingerprints(paths: Sequence[str]) -> np.ndarray:
    """Return uint64 [N] hashes of each file's size and last bytes, so that a renamed copy has the same fingerprint."""
    return np.frombuffer(b"".join(map(_compute_image_fingerprint, paths)), "<u8")


def compute_text_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Return uint64 [N] hashes of `texts`."""
    return np.frombuffer(b"".join(hashlib.blake2b(os.fsencode(text), digest_size=8).digest() for text in texts), "<u8")


def compute_file_sha256(path: PathLike) -> str:
    """Return the hexadecimal SHA-256 of a file, as `sha256sum` prints it."""
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(*values: object) -> str:
    """Return a hash of 16 hexadecimal digits over `values`, which are NumPy arrays or JSON-serializable."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else json.dumps(value, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def _compute_image_fingerprint(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - TAIL_BYTES))
            return hashlib.blake2b(file.read(TAIL_BYTES), digest_size=8, salt=size.to_bytes(8, "little")).digest()
    except OSError:  # reported later, when the image is decoded
        return UNREADABLE_FINGERPRINT
