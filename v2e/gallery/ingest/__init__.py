"""Updates a gallery: scans sources, diffs them against it, embeds what changed, refits, and deletes."""
