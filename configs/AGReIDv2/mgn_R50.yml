_BASE_: ../Base-MGN.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/mgn_R50
