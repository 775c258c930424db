from datetime import datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from v2e.io.camera_inference import find_camera_column, infer_camera_from_path, infer_camera_label, infer_video_camera


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("crops/0002_c03s1_000451_03.jpg", "c3"),
        ("crops/P0001T04041A0C2F31.jpg", "c2"),
        ("crops/Cam 7/0002_c3s1_000451_03.jpg", "Cam 7"),
        ("cam7/crops/1.jpg", None),
    ],
)
def test_infer_camera_from_path_prefers_parent_directory(path, expected):
    assert infer_camera_from_path(path) == expected


@pytest.mark.parametrize(
    ("directory_names", "file_name", "expected"),
    [
        (["cam7"], "x_c03_1.jpg", "3"),
        (["track", "cam07"], "1.jpg", "7"),
        (["Cam_A"], "1.jpg", "a"),
        ([], "1.jpg", None),
    ],
)
def test_infer_camera_label_prefers_file_name(directory_names, file_name, expected):
    assert infer_camera_label(directory_names, file_name) == expected


@pytest.mark.parametrize(
    ("columns", "expected"), [(["cam_id", "camera"], "camera"), (["camera_name", "cam_id"], "cam_id"), (["camo"], None)]
)
def test_find_camera_column_prefers_exact_name(columns, expected):
    assert find_camera_column(columns) == expected


PATHS_BY_CAMERA = {
    "gate": [
        "gate.mp4",
        "gate (1).mp4",
        "gate_001.mp4",
        "gate-part2.mp4",
        "gate_20260531_130000.mp4",
        "gate_2026-05-31_14.mp4",
        "gate_20260531.mp4",
        "gate_05-06-2026_14-30-00.mp4",
        "2026-05-31_14-30-00-gate.mp4",
        "gate-1780237800.123456-x7k2pq.mp4",
        "2026-05-31/14/gate/30.00.mp4",
        "2026-05-31/14/gate.mp4",
        "2026-05-31/gate_143000.mp4",
        "2026-05-31/gate/14/30.mp4",
        "gate/2026/05/31/14-30-00.mp4",
        "gate/record/20260531/14/30.mp4",
        "gate/2026053114/30M00S_1780237800.mp4",
        "gate/20260531_143000.mp4",
        "gate/video.mp4",
        "gate/30.10.mp4",
        "gate_13-00-00.mp4",
        "gate_13h.mp4",
        "gate/output003.ts",
        "gate/PRIVATE/AVCHD/BDMV/STREAM/00001.MTS",
    ],
    "drone": ["drone.mp4"],
    "gate_2": ["gate_2.mp4", "gate_2_20260531_143000.mp4", "20260531_143000_gate_2.mp4"],
    "room_101": ["room_101.mp4"],
    "View_001": ["View_001"],
    "MOT17-02": ["MOT17-02"],
    "1": ["1.mp4"],
    "c3": ["cam3.mp4", "c003.mp4", "cam3_20260531_143000.mp4"],
    "cam4": ["cam4/gate.mp4", "cam4/2026-05-31/VID_20260531_143000.mp4"],
    "north_cam1": ["north_cam1_20260531_143000.mp4"],
    "site-ch01": ["ch01_20260531143000.mp4", "ch01_00000000012000000.mp4"],
    "site-ch02": ["ch02_20260531143000.mp4"],
    "north-ch01": ["north/ch01_20260531143000.mp4"],
    "site-hiv": ["hiv00001.mp4", "hiv00002.mp4"],
    "192.168.1.64_01": ["192.168.1.64_01_20260531143000123.mp4", "192.168.1.64_01_20260531153000456_1.mp4"],
    "site-NVR_ch1": ["NVR_ch1_main_20260531143000_20260531150000.dav"],
    "site-001": ["2026-05-31/001/dav/14/14.30.00-14.45.00[R][0@0][0].dav"],
    "site-02": ["2026-05-31/02/14-30-00.mp4", "2026-06-01/02/20260601_090000.mp4"],
    "site-002": ["2026-06-01/002/dav/09/09.00.00-09.01.10[M][0@0][0].dav"],
    "Front Door_00": ["2026/05/31/Front Door_00_20260531143000.mp4"],
    "yard-RecM02": [
        "yard/RecM02_20260531_143000_143059_6D28808_1A468F9.mp4",
        "yard/Mp4Record/2026-06-01/RecM02_DST20260601_090000_090100_6714C80_ABCDEF.mp4",
    ],
    "site-GoPro": ["GOPR0041.MP4", "GP010041.MP4", "GX010042.MP4", "DCIM/100GOPRO/GX020042.MP4"],
    "site-DJI": ["DJI_0001.MP4", "DCIM/101MEDIA/DJI_0002_001.MP4", "DJI_20260531143000_0003_D.MP4"],
    "site-DJI_T": ["DJI_0001_T.MP4", "DJI_20260531143000_0003_T.MP4"],
    "ACCC8E123456": ["20260531_143000_ABCD_ACCC8E123456.mkv", "20260531_150000_19F2_ACCC8E123456.mkv"],
    "site-Sony": ["C0001.MP4", "C0002.MP4"],
    "site-IMG": ["IMG_0999.MOV", "IMG_1000.MOV", "IMG_E1000.MOV"],
    "site-VID": ["VID_20260531_143000.mp4", "VID-20260531-WA0001.mp4"],
    "site-F": ["2026_0531_143000_001F.MP4", "2026_0531_143100_0003F.MP4"],
    "site-R": ["2026_0531_143000_002R.MP4"],
}


@pytest.mark.parametrize("expected", PATHS_BY_CAMERA)
def test_infer_video_camera_gives_one_name_per_camera(expected):
    paths = PATHS_BY_CAMERA[expected]
    assert {path: infer_video_camera(f"/mnt/site/{path}") for path in paths} == dict.fromkeys(paths, expected)


@seed(0)
@settings(deadline=None)
@given(
    st.sampled_from(["gate", "Front Door", "dock_2", "entrée"]),
    st.datetimes(datetime(2012, 1, 1), datetime(2026, 12, 31)),
    st.sampled_from(
        [
            "{0}_{1:%Y%m%d_%H%M%S}",
            "{0}-{1:%Y-%m-%d-%H}",
            "{1:%Y%m%dT%H%M%S}_{0}",
            "{0}/{1:%Y-%m-%d/%H.%M.%S}",
            "{0}/{1:%Y/%m/%d/%H%M%S}",
            "{0}/{1:%Y%m%d/%H%M}",
            "{1:%Y-%m-%d/%H}/{0}/{1:%M.%S}",
        ]
    ),
)
def test_video_camera_is_invariant_to_time(camera, start_time, template):
    assert infer_video_camera(f"/mnt/site/{template.format(camera, start_time)}.mp4") == camera
