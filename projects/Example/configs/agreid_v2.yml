# The example plugin at full size. Needs --plugin projects/Example/view_centres.py
_BASE_: ../../V2E/configs/agreid_v2.yml

MODEL:
  HEADS:
    NAME: GatedHead
  LOSSES:
    NAME: [CrossEntropyLoss, TripletLoss, ViewCentreLoss]
    VIEW_CENTRE: {AERIAL_WEIGHT: 3.0}

OUTPUT_DIR: logs/agreid_v2/example
