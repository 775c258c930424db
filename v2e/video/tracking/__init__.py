"""Multi-object tracking, from detections or from a MOT file."""
