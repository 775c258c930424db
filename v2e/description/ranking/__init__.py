"""Scoring of images against an attribute query or a text query, and the ranking metrics."""
