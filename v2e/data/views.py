"""Camera views. A batch has their names in `viewids`, as in VDT (Zhang et al., CVPR 2024), and their IDs in `views`."""

GROUND_VIEW = "Ground"
AERIAL_VIEW = "Aerial"
UNKNOWN_VIEW = "Unknown"
VIEW_IDS = {GROUND_VIEW: 0, AERIAL_VIEW: 1, UNKNOWN_VIEW: -1}
