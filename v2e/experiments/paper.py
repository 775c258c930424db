"""The rows of Tables VI and VII of AG-ReID.v2 (Nguyen et al., IEEE TIFS 2024), with their published scores."""

from typing import NamedTuple

from v2e.data.agreid_format import PROTOCOLS

AGREID_TEST_SETS = tuple(f"AGReIDv2_{protocol.name}" for protocol in PROTOCOLS)
METRICS = ("mAP", "Rank-1")


class PaperRow(NamedTuple):
    name: str
    config_stem: str  # the name of its config files, without .yml
    published_scores: dict[tuple[str, str], float]  # by (test set, metric)


def _parse_rows(test_sets: tuple[str, ...], *rows: tuple[str, str, str]) -> tuple[PaperRow, ...]:
    """Parse `rows` of (name, config stem, the mAP and Rank-1 of each of `test_sets`, separated by spaces)."""
    score_keys = [(test_set, metric) for test_set in test_sets for metric in METRICS]
    return tuple(
        PaperRow(name, stem, dict(zip(score_keys, map(float, text.split()), strict=True))) for name, stem, text in rows
    )


# fmt: off
TABLES = {
    "table6": _parse_rows(
        ("Market1501", "UAVHuman", *AGREID_TEST_SETS),
        ("Swin", "swin",         "79.70 92.75  67.37 68.23  57.66 68.76  56.15 68.49  57.70 68.80  53.90 64.40"),
        ("HRNet-18", "hrnet18",  "76.65 90.83  64.52 65.48  65.07 75.21  66.17 76.26  66.16 76.25  66.17 76.25"),
        ("SwinV2", "swinv2",     "82.99 92.93  69.15 70.12  66.09 76.44  69.09 80.08  62.14 77.11  65.61 74.53"),
        ("MGN", "mgn_R50",       "86.90 95.70  70.40 70.38  70.17 82.09  78.66 88.14  72.41 84.21  73.73 84.06"),
        ("BoT", "bagtricks_R50", "83.95 94.77  63.41 62.48  71.49 80.73  75.98 86.06  69.67 79.46  72.41 82.69"),
        ("BoT + Attributes", "bagtricks_R50_attributes",
                                 "84.92 95.37  64.11 63.28  72.19 81.43  76.68 86.66  70.37 80.15  73.11 83.29"),
        ("SBS", "sbs_R50",       "88.20 95.40  65.93 66.38  72.04 81.96  78.94 88.14  73.89 84.10  75.01 84.66"),
        ("SBS + Attributes", "sbs_R50_attributes",
                                 "88.90 96.00  66.63 67.38  72.74 82.56  79.64 88.74  74.59 84.80  75.71 85.26"),
        ("V2E", "v2e",           "90.25 96.35  71.47 72.75  80.72 88.77  84.85 93.62  78.51 87.86  80.11 88.61"),
    ),
    "table7": _parse_rows(
        AGREID_TEST_SETS,
        ("ViT", "vit",          "77.03 85.40  80.48 89.77  75.90 84.65  76.59 84.27"),
        ("ViT+EP", "vit_ep",    "79.00 87.70  83.14 93.67  78.24 87.35  79.08 87.73"),
        ("ViT+EVA", "vit_eva",  "78.70 86.73  81.97 90.50  76.23 85.10  77.80 85.83"),
        ("ViT+EVA+EP", "v2e",   "80.72 88.77  84.85 93.62  78.51 87.86  80.11 88.61"),
    ),
}
# fmt: on
