_BASE_: Base-timm.yml

MODEL:
  BACKBONE:
    TIMM:
      NAME: swinv2_base_window8_256.ms_in1k

# SwinV2's 8x8 windows tile this size at every stage.
INPUT:
  SIZE_TRAIN: [256, 256]
  SIZE_TEST: [256, 256]
