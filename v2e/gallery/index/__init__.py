"""Nearest-neighbor search over a gallery: the in-memory index, its on-disk cache, and the IVF index."""
