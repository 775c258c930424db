# SBS (He et al., 2020) on ResNet-50, with the settings of fast-reid's model zoo.
_BASE_: Base-bagtricks.yml

MODEL:
  FREEZE_LAYERS: [backbone]
  BACKBONE:
    WITH_NL: True
  HEADS:
    POOL_LAYER: GeneralizedMeanPoolingP
    NECK_FEAT: after
    CLS_LAYER: CircleSoftmax
    SCALE: 64
    MARGIN: 0.35
  LOSSES:
    TRI:
      MARGIN: 0.0

INPUT:
  SIZE_TRAIN: [384, 128]
  SIZE_TEST: [384, 128]
  AUTOAUG: {ENABLED: True, PROB: 0.1}

DATALOADER:
  NUM_INSTANCE: 16

SOLVER:
  MAX_EPOCH: 60
  FREEZE_ITERS: 1000
  SCHED: CosineAnnealingLR
  DELAY_EPOCHS: 30
  ETA_MIN_LR: 0.0000007
