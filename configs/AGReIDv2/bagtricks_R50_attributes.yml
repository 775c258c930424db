_BASE_: ../Base-bagtricks-attributes.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/bagtricks_R50_attributes
