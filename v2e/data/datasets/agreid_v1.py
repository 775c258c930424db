"""AG-ReID.v1 (Nguyen et al., ICME 2023): a drone and a CCTV camera, with 88 binary attributes."""

from v2e.data.agreid_format import AERIAL, CCTV
from v2e.data.datasets.agreid_v2 import AGReID
from v2e.data.datasets.base import register_protocols


def _get_split_directories(query_camera: int, gallery_camera: int) -> dict[str, str]:
    return {
        "train": "bounding_box_train",
        "query": f"query_all_c{query_camera}",
        "gallery": f"bounding_box_test_all_c{gallery_camera}",
    }


class AGReIDv1(AGReID):
    title = "AG-ReID.v1"
    dataset_name = "agreid_v1"
    download_url = "https://github.com/huynguyen792/AG-ReID"
    candidate_directories = ("AG-ReID", "AG-ReID/AG-ReID", "AG-ReID.v1")
    split_directories = _get_split_directories(AERIAL, CCTV)
    attribute_file_name = "qut_attribute_v4_88_attributes.mat"
    has_verified_split = False


register_protocols(AGReIDv1, [("A2G", {}), ("G2A", {"split_directories": _get_split_directories(CCTV, AERIAL)})])
