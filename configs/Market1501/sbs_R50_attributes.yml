_BASE_: ../Base-SBS-attributes.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/sbs_R50_attributes
