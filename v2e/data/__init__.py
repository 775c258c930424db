"""Datasets, samplers, augmentation and the training data loader."""
