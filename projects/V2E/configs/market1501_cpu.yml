# All three streams on ViT-Tiny at Market-1501's native 128x64: a recipe for two CPU cores.
_BASE_: Base-V2E-short.yml

MODEL:
  BACKBONE:
    TIMM:
      NAME: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  V2E:
    ELEVATED:
      # At this size a head spans two tokens, so the box includes the upper body and is upscaled.
      SIZE: [96, 64]
      BOX_HEIGHT: [0.4, 0.6]
      WEIGHT_RATIO: [0.4, 0.7]
      HEAD_LOSS_SCALE: 0.5

INPUT:
  SIZE_TRAIN: [128, 64]
  SIZE_TEST: [128, 64]
  PADDING:
    SIZE: 5

DATASETS:
  NAMES: [Market1501]
  VALIDATION_IDENTITIES: 50  # used to calibrate the match threshold

SOLVER:
  MAX_EPOCH: 14
  LAYER_DECAY: 0.9

OUTPUT_DIR: logs/market1501/v2e_cpu
