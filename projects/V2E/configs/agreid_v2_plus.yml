_BASE_: Base-V2E-plus.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/v2e_plus
