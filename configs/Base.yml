# Settings common to every model: the input size, the augmentation and the identity losses.
MODEL:
  BACKBONE:
    PRETRAIN: True
  HEADS:
    WITH_BNNECK: True
  LOSSES:
    NAME: [CrossEntropyLoss, TripletLoss]
    TRI:
      HARD_MINING: True

INPUT:
  FLIP:
    ENABLED: True
  PADDING:
    ENABLED: True
  REA:
    ENABLED: True

DATASETS:
  TESTS: []  # empty: the test split of DATASETS.NAMES

DATALOADER:
  SAMPLER_TRAIN: NaiveIdentitySampler

SOLVER:
  AMP:
    ENABLED: True

TEST:
  IMS_PER_BATCH: 128

CUDNN_BENCHMARK: True
