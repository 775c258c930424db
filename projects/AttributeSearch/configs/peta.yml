# The attribute model for VIPeR and PRID. It trains on the PETA identities that are in neither benchmark.
_BASE_: Base-recogniser.yml

DATASETS:
  NAMES: [PETA]
  TESTS: [Validation]
  VALIDATION_IDENTITIES: 300

SOLVER:
  MAX_EPOCH: 5

OUTPUT_DIR: logs/peta/recogniser
