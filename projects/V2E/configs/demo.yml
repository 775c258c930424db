# A three-block ViT trained from scratch on the synthetic dataset that `v2e demo` generates.
_BASE_: Base-V2E-short.yml

MODEL:
  BACKBONE:
    PRETRAIN: False
    TIMM:
      NAME: vit_tiny_patch16_224
      ARGS: {patch_size: 8, embed_dim: 96, depth: 3, mlp_ratio: 2}
  V2E:
    SHARED_BLOCKS: 2
    ELEVATED:
      SIZE: [24, 32]
    EXPLAIN:
      DIRECTIONS: 96  # all: without pretraining, the leading directions encode colors, not body parts
  # Without pretraining, clothing color alone separates most identities, so the attribute loss needs a higher weight.
  LOSSES:
    ATTRIBUTE: {SCALE: 1.0}
    CE: {SCALE: 0.1}
    TRI: {SCALE: 0.3}

INPUT:
  SIZE_TRAIN: [64, 32]
  SIZE_TEST: [64, 32]
  PADDING:
    SIZE: 4
    MODE: edge
  REA:
    ENABLED: False

DATASETS:
  NAMES: [AGReIDv2]
  VALIDATION_IDENTITIES: 40

DATALOADER:
  NUM_INSTANCE: 2

SOLVER:
  MAX_EPOCH: 12
  BASE_LR: 0.003
  HEADS_LR_FACTOR: 3.0

OUTPUT_DIR: logs/demo/run
