# Table VII, "ViT+EVA": streams 1 and 2.
_BASE_: ../agreid_v2.yml

MODEL:
  V2E:
    EXPLAIN:
      ENABLED: False

OUTPUT_DIR: logs/agreid_v2/vit_eva
