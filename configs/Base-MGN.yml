# MGN (Wang et al., 2018) on ResNet-50, with the settings of fast-reid's model zoo.
_BASE_: Base-SBS.yml

MODEL:
  META_ARCHITECTURE: MGN
  FREEZE_LAYERS: [backbone, b1, b2, b3]
  BACKBONE: {WITH_NL: False}
  HEADS: {EMBEDDING_DIM: 256}
