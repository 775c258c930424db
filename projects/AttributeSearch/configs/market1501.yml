# The attribute model for Market-1501. It also learns identities, so its galleries support search by image.
_BASE_: Base-recogniser.yml

MODEL:
  LOSSES:
    NAME: [AttributeLoss, CrossEntropyLoss]
    CE: {EPSILON: 0.1, SCALE: 0.5}

# Upscaled, because hats and handbags span only a few pixels at Market-1501's native 128x64.
INPUT:
  SIZE_TRAIN: [192, 96]
  SIZE_TEST: [192, 96]
  PADDING: {SIZE: 7}

DATASETS:
  NAMES: [Market1501]
  TESTS: [Validation]
  VALIDATION_IDENTITIES: 50

SOLVER:
  MAX_EPOCH: 3

TEST:
  PRECISION: fastest

OUTPUT_DIR: logs/market1501/recogniser
