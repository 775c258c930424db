_BASE_: Base-timm.yml

MODEL:
  BACKBONE:
    DROP_PATH_RATIO: 0.0
    TIMM:
      NAME: hrnet_w18.ms_aug_in1k
