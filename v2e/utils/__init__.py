"""Helpers for devices, mixed precision, hashing, imports, logging, memory, paths and timestamps."""
