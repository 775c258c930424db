_BASE_: ../Base-bagtricks-attributes.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/bagtricks_R50_attributes
