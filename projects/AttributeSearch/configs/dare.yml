# DaRe as published: ResNet-50 at 256x128, five batch-hard soft-margin triplet losses, 18 identities x 4 images.
_BASE_: ../../../configs/Base.yml

MODEL:
  META_ARCHITECTURE: DaRe
  BACKBONE:
    LAST_STRIDE: 2
  HEADS:
    NAME: StageFusionHead
    EMBEDDING_DIM: 128
  LOSSES:
    NAME: [TripletLoss]
    TRI:
      MARGIN: 0.0  # 0 selects the soft margin

DATASETS:
  NAMES: [Market1501]
  VALIDATION_IDENTITIES: 50  # used to fit the thresholds of the budgeted exits

SOLVER:
  OPT: Adam
  IMS_PER_BATCH: 72
  BASE_LR: 0.0003
  WEIGHT_DECAY: 0.0
  WEIGHT_DECAY_NORM: 0.0
  WEIGHT_DECAY_BIAS: 0.0
  SCHED: LateExponential
  GAMMA: 0.001
  WARMUP_ITERS: 0
  MAX_EPOCH: 300

TEST:
  METRIC: euclidean

OUTPUT_DIR: logs/market1501/dare
