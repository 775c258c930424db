# Fine-tunes any trained model on your own labeled crops. The architecture and image size come from the checkpoint:
#   v2e train --config-file projects/V2E/configs/finetune.yml MODEL.WEIGHTS trained.pth DATASETS.NAMES crops/
_BASE_: ../../../configs/Base.yml

MODEL:
  FINE_TUNE: True

DATASETS:
  NAMES: []

DATALOADER:
  NUM_INSTANCE: 4

SOLVER:
  OPT: AdamW
  IMS_PER_BATCH: 16
  MAX_EPOCH: 20
  BASE_LR: 0.0001
  HEADS_LR_FACTOR: 10.0
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_NORM: 0.0
  WEIGHT_DECAY_BIAS: 0.0
  SCHED: CosinePerStep
  WARMUP_ITERS: 20
  WARMUP_FACTOR: 0.01
  CHECKPOINT_PERIOD: 0
  CLIP_GRADIENTS:
    ENABLED: True

TEST:
  EVAL_PERIOD: 0

OUTPUT_DIR: logs/finetune
