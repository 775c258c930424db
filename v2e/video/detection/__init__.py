"""Person detection: the detector, and the scheduling that limits it to the changed regions of a frame."""
