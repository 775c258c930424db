# The example plugin on the demo's small model. Needs --plugin projects/Example/view_centres.py
_BASE_: ../../V2E/configs/demo.yml

MODEL:
  HEADS:
    NAME: GatedHead
  LOSSES:
    NAME: [CrossEntropyLoss, TripletLoss, ViewCentreLoss]
    VIEW_CENTRE: {SCALE: 0.1, AERIAL_WEIGHT: 3.0}

OUTPUT_DIR: logs/example
