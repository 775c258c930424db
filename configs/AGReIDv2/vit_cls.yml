_BASE_: ../Base-ViT.yml

DATASETS:
  NAMES: [AGReIDv2]

OUTPUT_DIR: logs/agreid_v2/vit_cls
