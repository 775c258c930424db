# Table VII, "ViT+EP": streams 1 and 3.
_BASE_: ../agreid_v2.yml

MODEL:
  V2E:
    ELEVATED:
      ENABLED: False

OUTPUT_DIR: logs/agreid_v2/vit_ep
