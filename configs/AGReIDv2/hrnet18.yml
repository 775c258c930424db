_BASE_: ../Base-HRNet.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/hrnet18
