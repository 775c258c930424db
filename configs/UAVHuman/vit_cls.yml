_BASE_: ../Base-ViT.yml

DATASETS:
  NAMES: [UAVHuman]

OUTPUT_DIR: logs/uav_human/vit_cls
