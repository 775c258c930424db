# market1501_cpu.yml with the paper's head and priors in stream 3, which make its steps slower.
_BASE_: market1501_cpu.yml

MODEL:
  V2E:
    EXPLAIN:
      LOSSES: [MetricDistillationLoss, GroupPriorLoss, IndividualPriorLoss, AttributeLoss]
  # AdamW's updates of stream 3's layers do not depend on the overall scale of these weights, so they are small, to
  # limit their effect on the trunk. The group prior is near 0: it worsens ADRE without improving the attribute ranking.
  LOSSES:
    DISTILLATION: {SCALE: 0.003}
    PRIOR: {GROUP_SCALE: 0.003, INDIVIDUAL_SCALE: 0.4}

SOLVER:
  MAX_EPOCH: 12

OUTPUT_DIR: logs/market1501/v2e_cpu_priors
