# fast-reid's ViT-B/16, whose embedding is the CLS token.
_BASE_: Base-timm.yml

MODEL:
  PIXEL_MEAN: [127.5, 127.5, 127.5]
  PIXEL_STD: [127.5, 127.5, 127.5]
  BACKBONE:
    NAME: build_vit_backbone
    DEPTH: base
    FEAT_DIM: 768
  HEADS:
    POOL_LAYER: Identity

SOLVER:
  BASE_LR: 0.008
