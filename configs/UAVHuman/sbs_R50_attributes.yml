_BASE_: ../Base-SBS-attributes.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/sbs_R50_attributes
