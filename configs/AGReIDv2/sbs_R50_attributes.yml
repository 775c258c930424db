_BASE_: ../Base-SBS-attributes.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/sbs_R50_attributes
