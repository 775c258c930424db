"""Unsupervised camera adaptation: per-camera centering with shrinkage, WCCN, and impostor score statistics."""
