_BASE_: ../Base-Swin.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/swin
