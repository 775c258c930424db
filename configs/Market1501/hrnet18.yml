_BASE_: ../Base-HRNet.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/hrnet18
