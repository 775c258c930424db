"""CARGO (Zhang et al., CVPR 2024): a rendered city with five aerial and eight ground cameras."""

import re

from v2e.data.datasets.base import ReIDDataset, Sample, register_protocols

FILE_NAME_PATTERN = re.compile(r"Cam(\d{1,2})_[a-z]+_(\d{1,9})_", re.I | re.A)
# The camera numbers in file names, which start at 1.
AERIAL_CAMERAS = range(1, 6)
GROUND_CAMERAS = range(6, 14)


class CARGO(ReIDDataset):
    title = "CARGO"
    dataset_name = "cargo"
    download_url = "https://github.com/LinlyAC/VDT-AGPReID"
    candidate_directories = ("CARGO", "CARGO/CARGO")
    split_directories = {"train": "train", "query": "query", "gallery": "gallery"}
    has_verified_split = False
    included_cameras = range(1, 14)
    aerial_cameras = range(5)
    is_cross_view = False

    def parse_path(self, path: str) -> Sample | None:
        camera, identity = map(int, self.match_file_name(FILE_NAME_PATTERN, path, "Cam3_day_17_5.jpg").groups())
        if camera not in self.included_cameras:
            return None
        # With one camera ID per view, evaluation excludes the matches that have the query's view.
        return Sample(path, identity, int(camera in GROUND_CAMERAS) if self.is_cross_view else camera - 1)

    def get_camera_name(self, camera: str) -> str:
        return self.get_view(camera).lower() if self.is_cross_view else f"Cam{int(camera) + 1}"


register_protocols(
    CARGO,
    [
        ("ALL", {}),
        ("AA", {"included_cameras": AERIAL_CAMERAS}),
        ("GG", {"included_cameras": GROUND_CAMERAS}),
        ("AG", {"is_cross_view": True, "aerial_cameras": (0,)}),
    ],
)
