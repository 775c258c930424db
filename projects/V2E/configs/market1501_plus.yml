_BASE_: Base-V2E-plus.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/v2e_plus
