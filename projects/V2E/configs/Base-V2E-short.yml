# Settings for runs of a few epochs on small images, where AdamW converges much faster than SGD.
_BASE_: Base-V2E.yml

MODEL:
  BACKBONE:
    DROP_PATH_RATIO: 0.0
  LOSSES:
    ATTRIBUTE: {SCALE: 0.25}

INPUT:
  REA:
    PROB: 0.25

SOLVER:
  OPT: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.0008
  HEADS_LR_FACTOR: 10.0
  EXPLAIN_LR_FACTOR: 1.0
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_NORM: 0.0
  WEIGHT_DECAY_BIAS: 0.0
  WARMUP_ITERS: 150
