_BASE_: ../Base-HRNet.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/hrnet18
