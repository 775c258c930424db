_BASE_: ../Base-MGN.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/mgn_R50
