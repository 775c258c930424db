"""Locates, reads and converts pretrained backbone weights."""
