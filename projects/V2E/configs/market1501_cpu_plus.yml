# V2E+ for two CPU cores: five epochs, of which the last uses 192x96 images.
_BASE_: market1501_plus.yml

INPUT:
  SIZE_TEST: [192, 96]
  GROWTH:
    UNTIL: [0.8, 1.0]

DATASETS:
  VALIDATION_IDENTITIES: 20  # used to calibrate the match threshold

SOLVER:
  MAX_EPOCH: 5
  DELAY_EPOCHS: 4

TEST:
  PRECISION: fastest
  FLIP:
    ENABLED: False

OUTPUT_DIR: logs/market1501/v2e_cpu_plus
