"""Readers of video files and frame directories."""
