# Table VII, "ViT": stream 1 alone.
_BASE_: ../agreid_v2.yml

MODEL:
  V2E:
    ELEVATED: {ENABLED: False}
    EXPLAIN: {ENABLED: False}

OUTPUT_DIR: logs/agreid_v2/vit
