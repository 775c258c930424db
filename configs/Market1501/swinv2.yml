_BASE_: ../Base-SwinV2.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/swinv2
