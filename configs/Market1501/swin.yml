_BASE_: ../Base-Swin.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/swin
