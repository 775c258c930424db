"""File formats and file access: images, CSV and MOT files, atomic writes and hub downloads. Imports no torch."""
