"""Custom datasets: a directory of images, or a CSV file, that a config names by its path."""
