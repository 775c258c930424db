_BASE_: ../Base-SBS.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/sbs_R50
