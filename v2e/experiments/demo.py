"""The demo: trains on synthetic data with the standard dataset reader and trainer."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from v2e.config import apply_overrides, load_config, parse_config
from v2e.data.synthetic import generate_dataset
from v2e.data.synthetic.video import generate_videos
from v2e.engine.run import run
from v2e.evaluation.results import Results
from v2e.utils.device import get_usable_device
from v2e.utils.optional_imports import MissingExtraError
from v2e.utils.paths import read_text

logger = logging.getLogger(__name__)
DEMO_CONFIG_FILE = "projects/V2E/configs/demo.yml"


def run_demo(output_directory: Path, overrides: Sequence[str] = ()) -> Results:
    """Write datasets/, footage/ and run/ in `output_directory`. A second call resumes, or only evaluates."""
    run_directory = output_directory / "run"
    dataset_directory = output_directory / "datasets"
    video_directory = output_directory / "footage"
    saved_config_path = run_directory / "config.yaml"
    if saved_config_path.exists() and any(run_directory.glob("*.pth")):
        cfg = parse_config(read_text(saved_config_path), str(saved_config_path))
    else:
        cfg = load_config(DEMO_CONFIG_FILE)
    cfg = apply_overrides(cfg, ["MODEL.DEVICE", get_usable_device(), "OUTPUT_DIR", str(run_directory), *overrides])
    logger.info(f"Rendering synthetic pedestrians in {dataset_directory}")
    os.environ["FASTREID_DATASETS"] = str(generate_dataset(dataset_directory).parent)
    try:
        generate_videos(video_directory)
        logger.info(f"Two synthetic videos and their tracks are in {video_directory}")
    except MissingExtraError as error:
        logger.warning(f"Skipped the demo's videos. {error}")
    results = run(cfg, resume=True)
    logger.info(f"\nThe model, log, results and report.html are in {cfg.OUTPUT_DIR}")
    return results
