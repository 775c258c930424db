# CARGO has no attribute labels, so there is no stream 3.
_BASE_: ablations/vit_eva.yml

DATASETS:
  NAMES: [CARGO]

OUTPUT_DIR: logs/cargo/v2e
