"""Persistent galleries of sightings: indexing, camera adaptation, search and removal.

`gallery.Gallery` is the facade. `ingest` updates a gallery, `search` queries it, `index` holds the nearest-neighbor
structures, and `storage` owns the database and the other files.
"""
