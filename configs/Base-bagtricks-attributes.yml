# "BoT + Attributes": V2E's stream 3 on a ResNet, without stream 2.
_BASE_: Base-bagtricks.yml

MODEL:
  META_ARCHITECTURE: V2E
  V2E:
    EXPLAIN:
      ENABLED: True
