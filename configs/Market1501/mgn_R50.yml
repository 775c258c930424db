_BASE_: ../Base-MGN.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/mgn_R50
