# "SBS + Attributes": V2E's stream 3 on a ResNet, without stream 2.
_BASE_: Base-SBS.yml

MODEL:
  META_ARCHITECTURE: V2E
  V2E:
    EXPLAIN:
      ENABLED: True
