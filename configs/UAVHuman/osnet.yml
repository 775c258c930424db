_BASE_: ../Base-OSNet.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/osnet
