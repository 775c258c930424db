"""Prints the default detector's activation ranges on a sample of frames, for v2e/video/detection/int8_detr.py."""

import argparse

import numpy as np

from v2e.io.images import list_images, open_rgb
from v2e.video.detection.detector import Detector
from v2e.video.detection.int8_detr import measure_activation_ranges
from v2e.video.detection.tiling import Tiler
from v2e.video.job import DEFAULT_DETECTOR

FRAMES_PER_DIRECTORY = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", help="directories of video frames")
    detector = Detector(DEFAULT_DETECTOR.name, "cpu", precision="float32")
    ranges = measure_activation_ranges(detector.network.model.backbone.model)
    for directory in parser.parse_args().directories:
        paths = list_images(directory)
        for index in np.linspace(0, len(paths) - 1, FRAMES_PER_DIRECTORY, dtype=int):
            image = open_rgb(paths[index])
            detector(np.asarray(image), Tiler(image.size).frame_zoom)
    print({key: float(f"{value:.3g}") for key, value in ranges.items()})


if __name__ == "__main__":
    main()
