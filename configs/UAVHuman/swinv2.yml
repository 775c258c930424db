_BASE_: ../Base-SwinV2.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/swinv2
