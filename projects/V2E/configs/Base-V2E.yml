# All three streams on ViT-B/16 at 256x128, with 6 identities x 4 images per batch.
_BASE_: ../../../configs/Base-timm.yml

MODEL:
  META_ARCHITECTURE: V2E
  HEADS:
    POOL_LAYER: SignedGeM
  V2E:
    ELEVATED:
      ENABLED: True
    EXPLAIN:
      ENABLED: True

SOLVER:
  IMS_PER_BATCH: 24
  BASE_LR: 0.003  # scaled from 0.008 at a batch size of 64
  EXPLAIN_LR_FACTOR: 10.0

TEST:
  FLIP:
    ENABLED: True
