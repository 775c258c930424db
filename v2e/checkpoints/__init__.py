"""The checkpoint file format: its metadata, its migrations, and loading its weights into a model."""
