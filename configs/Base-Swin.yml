_BASE_: Base-timm.yml

MODEL:
  BACKBONE:
    TIMM:
      NAME: swin_base_patch4_window7_224.ms_in1k

# Swin's 7x7 windows tile this size at every stage.
INPUT:
  SIZE_TRAIN: [224, 224]
  SIZE_TEST: [224, 224]
