_BASE_: ../Base-ViT.yml

DATASETS:
  NAMES: [Market1501]

OUTPUT_DIR: logs/market1501/vit_cls
