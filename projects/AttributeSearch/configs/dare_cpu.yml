# DaRe for two CPU cores: Market-1501's native 128x64 and few epochs. The learning rate decays less,
# so that the second half of the run still improves the model.
_BASE_: dare.yml

INPUT:
  SIZE_TRAIN: [128, 64]
  SIZE_TEST: [128, 64]
  PADDING: {SIZE: 5}
  REA: {ENABLED: False}

SOLVER:
  IMS_PER_BATCH: 48
  GAMMA: 0.03
  MAX_EPOCH: 6

OUTPUT_DIR: logs/market1501/dare_cpu
