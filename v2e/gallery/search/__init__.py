"""Queries a gallery snapshot by image, sighting, text or attributes, and makes the match decisions."""
