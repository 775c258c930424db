_BASE_: Base-V2E.yml

DATASETS:
  NAMES: [AGReIDv1]

OUTPUT_DIR: logs/agreid_v1/v2e
