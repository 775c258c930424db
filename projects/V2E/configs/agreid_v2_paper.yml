# The paper's literal settings: Eq. 8 with alpha = 10 and beta = 50, SGD at 1e-3, and no attribute classifier.
_BASE_: agreid_v2.yml

MODEL:
  V2E:
    EXPLAIN:
      LOSSES: [MetricDistillationLoss, GroupPriorLoss, IndividualPriorLoss]
  LOSSES:
    DISTILLATION: {SCALE: 1.0}
    PRIOR: {GROUP_SCALE: 10.0, INDIVIDUAL_SCALE: 50.0}
    TRI: {SCALE: 10.0}
    CE: {SCALE: 50.0}

SOLVER:
  BASE_LR: 0.001
  EXPLAIN_LR_FACTOR: 1.0
  CLIP_GRADIENTS:
    ENABLED: False  # gradient clipping would cancel the loss weights

OUTPUT_DIR: logs/agreid_v2/v2e_paper
