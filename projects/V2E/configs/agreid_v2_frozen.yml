# Trains only stream 3, to explain a frozen model without changing its embeddings (as in AMD, Chen et al., 2021).
_BASE_: agreid_v2.yml

MODEL:
  WEIGHTS: logs/agreid_v2/vit_eva/model_final.pth  # from ablations/vit_eva.yml
  V2E:
    EXPLAIN:
      FROZEN_TARGET: True

SOLVER:
  OPT: Adam
  BASE_LR: 0.0001
  EXPLAIN_LR_FACTOR: 1.0
  MAX_EPOCH: 30

OUTPUT_DIR: logs/agreid_v2/v2e_frozen
