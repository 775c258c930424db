import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from v2e.structures.boxes import compute_areas, compute_intersections
from v2e.video import DetectorConfig
from v2e.video.detection.tiling import Tiler


@given(st.integers(400, 4000), st.integers(400, 4000), st.integers(0, 99), st.integers(1, 6))
def test_regions_stay_in_frame_and_cover_every_small_target(width, height, seed, target_count):
    corners = np.random.default_rng(seed).uniform(0, [width - 60, height - 60], (target_count, 2))
    targets = np.hstack([corners, corners + 55])
    tiler = Tiler((width, height))
    for regions in (tiler.grid, tiler.select_tiles(targets, np.empty((0, 4))), tiler.select_region(targets)[None]):
        assert (regions >= 0).all()
        assert (regions[:, 2:] <= (width, height)).all()
        if len(regions):
            assert (compute_intersections(regions, targets).max(0) > 0.96 * compute_areas(targets)).all()


def test_tiling_zoom_of_zero_disables_grid():
    assert not len(Tiler((1920, 1080), DetectorConfig(tiling_zoom=0)).grid)


def test_tile_size_applies_to_grid():
    assert Tiler((1920, 1080), DetectorConfig(tile_size=(640, 360))).grid[0].tolist() == [0, 0, 640, 360]
