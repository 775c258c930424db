# OSNet (Zhou et al., 2019) with BoT's recipe.
_BASE_: Base-bagtricks.yml

MODEL:
  BACKBONE:
    NAME: build_osnet_backbone
    DEPTH: x1_0
    FEAT_DIM: 512
