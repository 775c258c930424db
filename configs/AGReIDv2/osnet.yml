_BASE_: ../Base-OSNet.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/osnet
