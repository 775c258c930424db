_BASE_: ../Base-SwinV2.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/swinv2
