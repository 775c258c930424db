# BoT (Luo et al., 2019) on ResNet-50, with the settings of fast-reid's model zoo.
_BASE_: Base.yml

MODEL:
  LOSSES:
    CE:
      EPSILON: 0.1

SOLVER:
  BASE_LR: 0.00035
  WARMUP_ITERS: 2000
  STEPS: [40, 90]
