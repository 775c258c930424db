"""Formats counts for messages."""


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 sighting" or "1,200 sightings"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
