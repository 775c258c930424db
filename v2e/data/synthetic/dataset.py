"""Writes the synthetic dataset with AG-ReID.v2's directories, file names, protocol files and attribute file."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.io

from v2e.data.agreid_format import (
    AERIAL,
    ATTRIBUTE_FILE,
    ATTRIBUTE_GROUPS,
    ATTRIBUTE_STRUCT,
    CCTV,
    PROTOCOLS,
    SYNTHETIC_MARKER_FILE,
    WEARABLE,
)
from v2e.data.synthetic.person import Person, sample_person
from v2e.data.synthetic.rendering import render_crop
from v2e.errors import InvalidArgumentError
from v2e.utils.paths import PathLike

FIRST_TEST_IDENTITY = 300  # P0100T04041A0, which the tutorial uses
MARKER_TEXT = "Cartoon pedestrians drawn by v2e. This is not the AG-ReID.v2 dataset.\n"


def generate_dataset(
    root: PathLike,
    train_identity_count: int = 1000,
    test_identity_count: int = 120,
    images_per_camera: int | None = None,
    seed: int = 0,
) -> Path:
    """Render the synthetic dataset, unless it exists.

    Args:
        root: the parent directory of the dataset.
        train_identity_count: the number of training identities.
        test_identity_count: the number of test identities. Each also has one query image per camera.
        images_per_camera: the number of images per identity and camera. The default is 3 in the gallery and 1 in
            training: a model would distinguish few identities with many images by color, and learn no attributes.
        seed: the seed of the random generator.

    Returns:
        The directory `root`/AG-ReID.v2.

    Raises:
        InvalidArgumentError: if that directory exists and is not a synthetic dataset.
    """
    directory = Path(root, "AG-ReID.v2")
    if (directory / SYNTHETIC_MARKER_FILE).exists():
        return directory
    if directory.exists():
        raise InvalidArgumentError(f"{directory} exists and is not synthetic data. Choose another output directory.")
    temporary_directory = directory.with_name(".AG-ReID.v2.partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)

    rng = np.random.default_rng(seed)
    persons_by_partition: dict[str, dict[str, Person]] = {"train": {}, "test": {}}
    paths_by_split_and_camera = defaultdict(list)
    first_test_index = min(train_identity_count, FIRST_TEST_IDENTITY)
    for index in range(train_identity_count + test_identity_count):
        is_test = 0 <= index - first_test_index < test_identity_count
        # As in the real dataset, the P field is reused across flights.
        person_number, altitude = divmod(index, 3)
        identity = f"P{person_number:04d}T04041A{altitude}"
        person = sample_person(rng)
        persons_by_partition["test" if is_test else "train"][f"{person_number:04d}04041{altitude}"] = person
        if is_test:
            splits = ["query"] + ["gallery"] * (images_per_camera or 3)
        else:
            splits = ["train_all"] * (images_per_camera or 1)
        for camera in (AERIAL, WEARABLE, CCTV):
            for image_index, split in enumerate(splits):
                relative_path = f"{split}/{identity}/{identity}C{camera}F{30 * image_index + 1}.jpg"
                path = temporary_directory / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                render_crop(person, camera, altitude, rng).save(path, quality=90)
                paths_by_split_and_camera[split, camera].append(relative_path)

    for protocol in PROTOCOLS:
        query_paths = paths_by_split_and_camera["query", protocol.query_camera]
        gallery_paths = paths_by_split_and_camera["gallery", protocol.gallery_camera]
        (temporary_directory / protocol.file_name).write_text("\n".join(query_paths + gallery_paths) + "\n")
    struct = {partition: _encode_attribute_fields(persons) for partition, persons in persons_by_partition.items()}
    scipy.io.savemat(temporary_directory / ATTRIBUTE_FILE, {ATTRIBUTE_STRUCT: struct})
    (temporary_directory / SYNTHETIC_MARKER_FILE).write_text(MARKER_TEXT)
    return temporary_directory.rename(directory)


def _encode_attribute_fields(person_by_identity: dict[str, Person]) -> dict[str, np.ndarray]:
    """Return the MATLAB struct of one partition, in which 1 means no and 2 means yes."""
    persons = person_by_identity.values()
    fields: dict[str, np.ndarray] = {
        group + value: np.array(
            [1 + (person.attributes.get(group, "unknown") == value) for person in persons], np.uint8
        )
        for group, values in ATTRIBUTE_GROUPS.items()
        for value in values
    }
    return {**fields, "image_index": np.array(list(person_by_identity), object)}
