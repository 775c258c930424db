"""Benchmarks of search by description."""
