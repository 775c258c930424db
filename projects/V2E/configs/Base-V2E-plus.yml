# V2E+: SigLIP2's weights, one prototype per identity and camera, and progressive resizing.
_BASE_: Base-V2E-short.yml

MODEL:
  BACKBONE:
    TIMM:
      NAME: vit_base_patch16_siglip_224.v2_webli
  HEADS: {CLS_LAYER: CosSoftmax, SCALE: 20, MARGIN: 0.1, NECK_FEAT: after}
  LOSSES:
    NAME: [CrossEntropyLoss, PrototypeLoss]
  V2E:
    ELEVATED:
      ENABLED: False  # stream 2 would run the backbone a second time

INPUT:
  GROWTH:
    HEIGHTS: [128, 192]
    UNTIL: [0.8, 0.92]
  REA:
    PROB: 0.5

DATALOADER:
  SAMPLER_TRAIN: CrossCameraSampler
  NUM_INSTANCE: 2

SOLVER:
  BASE_LR: 0.00005
  HEADS_LR_FACTOR: 100.0
  LAYER_DECAY: 0.9
  SCHED: LateLinear
  DELAY_EPOCHS: 80  # two thirds of the run
