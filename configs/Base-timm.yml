# A timm backbone trained with SGD and cosine decay.
_BASE_: Base.yml

MODEL:
  PIXEL_MEAN: []  # empty: use the pixel statistics of the pretrained weights
  PIXEL_STD: []
  BACKBONE:
    NAME: build_timm_backbone
  LOSSES:
    TRI:
      MARGIN: 0.0  # 0 selects the soft margin

SOLVER:
  OPT: SGD
  BASE_LR: 0.05
  WEIGHT_DECAY: 0.0001
  SCHED: CosinePerStep
  WARMUP_FACTOR: 0.01
  CLIP_GRADIENTS:
    ENABLED: True
