"""Training: the trainer, its step, hooks, optimizer, learning rate schedule and launcher."""
