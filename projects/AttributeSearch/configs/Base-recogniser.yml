# The attribute model, sized for a CPU. ConvNeXt-Tiny predicted attributes better than ViTs of equal cost.
_BASE_: ../../../configs/Base-timm.yml

MODEL:
  META_ARCHITECTURE: AttributeBaseline
  BACKBONE:
    DROP_PATH_RATIO: 0.1
    TIMM:
      NAME: convnext_tiny.fb_in22k
  LOSSES:
    NAME: [AttributeLoss]
    ATTRIBUTE: {SCALE: 0.25}

INPUT:
  SIZE_TRAIN: [128, 64]
  SIZE_TEST: [128, 64]
  PADDING: {SIZE: 5}
  REA: {ENABLED: False}

DATALOADER:
  SAMPLER_TRAIN: TrainingSampler

SOLVER:
  OPT: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.0002
  HEADS_LR_FACTOR: 10.0
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_NORM: 0.0
  WEIGHT_DECAY_BIAS: 0.0
  WARMUP_ITERS: 100

TEST:
  FLIP:
    ENABLED: True
