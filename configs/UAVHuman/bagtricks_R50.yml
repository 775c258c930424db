_BASE_: ../Base-bagtricks.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/bagtricks_R50
