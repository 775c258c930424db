_BASE_: ../Base-OSNet.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/osnet
