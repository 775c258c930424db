_BASE_: ../Base-Swin.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/swin
