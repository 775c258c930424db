"""Allocator and garbage collector settings that save seconds per command."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameters of glibc's mallopt().
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector while creating many long-lived objects, as when importing torch or scanning a dataset."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def reuse_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor when it is freed, which causes page faults in every step."""
    # Older versions of glibc reject this mmap threshold, and setting only the trim threshold would be slower.
    if platform.libc_ver()[0] == "glibc" and ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**30):
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
