"""Custom datasets: CSV files and directories."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_tiny_config, write_random_image

import v2e
from v2e.data.datasets import load_test_sets, load_training_set
from v2e.data.datasets.agreid_v2 import read_protocol
from v2e.data.datasets.build import open_dataset
from v2e.engine.run import run
from v2e.errors import DatasetError, FileFormatError, V2EError
from v2e.retrieval import evaluate

VALID_CSV = """path,identity,camera,split,hat,upper
img/a.jpg,7,1,train,yes,coat
img/b c.jpg,7,2,train,no,shirt
img/é.jpg,8,1,query,no,
img/d.jpg,8,2,gallery,yes,coat
"""


@pytest.fixture
def load_csv(tmp_path):
    """A function from a CSV file's content to its attribute names, and each split's samples with their attributes."""
    for name in ("a", "b c", "é", "d"):
        write_random_image(tmp_path / "img" / f"{name}.jpg")

    def load_content(content):
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = open_dataset(str(tmp_path / "labels.csv"))
        dataset.validate_disjoint_splits()
        labels = dataset.load_attribute_labels()
        return labels.schema.names, [
            [(*sample, np.nan_to_num(labels.get_values(sample.path), nan=-1).tolist()) for sample in split]
            for split in (dataset.train, dataset.query, dataset.gallery)
        ]

    return load_content


def write_csv_dataset(directory, extra_header, format_extra_cells):
    """Write 12 identities with 4 images each. `format_extra_cells` takes an identity and an image index."""
    lines = [f"path,identity,camera,{extra_header}"]
    for identity, index in np.ndindex(12, 4):
        path = write_random_image(directory / f"{identity}_{index}.png", seed=4 * identity + index)
        lines.append(f"{path.name},{identity},{index % 2},{format_extra_cells(identity, index)}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return str(directory / "labels.csv")


def write_csv_with_metadata(directory):
    def format_extra_cells(identity, index):
        consent = ["yes", "no"][identity % 2]
        frame = 100 + 4 * identity + index
        return f"{identity % 2},Person {identity},{consent},{frame},{90 + identity},c{identity % 3}"

    return write_csv_dataset(directory, "Has Hat,name,consent,frame,height,upper_colour", format_extra_cells)


def test_csv_provides_splits_and_binary_attributes(load_csv):
    names, (train, query, gallery) = load_csv(VALID_CSV)
    assert names == ["hat=yes", "upper=coat", "upper=shirt"]
    assert [row[3] for row in train + query] == [[1, 1, 0], [0, 0, 1], [0, -1, -1]]  # a blank cell is unknown
    assert gallery[0][1:3] == ("8", "2")


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV.replace("é", "e\u0301").replace(",8,2", ",\uff18,2"),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n").replace("/", "\\"),
        "People, spring\n\n" + VALID_CSV.replace(",", ";").replace("\n", ";\n;;;;;\n"),
        VALID_CSV.replace(",", "\t")
        .replace("path", "Image Path")
        .replace("identity", "Person ID")
        .replace("train", "TRAIN"),
        VALID_CSV.replace("split", "Set").replace("camera", "Camera Name").replace("query", "probe"),
        VALID_CSV.replace("split", "role").replace("camera", "cam"),
        VALID_CSV.replace("7,1", "007,1.0").replace("yes", "TRUE").replace("no", "0").replace("coat", " Coat "),
    ],
)
def test_csv_accepts_spreadsheet_formatting(load_csv, content):
    assert load_csv(content) == load_csv(VALID_CSV)


@pytest.mark.parametrize(
    ("content", "error_type", "pattern"),
    [
        (VALID_CSV.replace("d.jpg", "gone.jpg"), DatasetError, r"gone.jpg \(line 5\)"),
        (VALID_CSV.replace("identity", "who"), FileFormatError, "columns path, identity"),
        (VALID_CSV.replace(",8,1,", ",,1,"), FileFormatError, "line 4: 'identity'"),
        (VALID_CSV.replace(",8,1,", ",1.2E+10,1,"), FileFormatError, r"line 4.*'1.2E\+10'.*spreadsheet"),
        (VALID_CSV.replace(",8,1,", ",1.000,1,"), FileFormatError, "line 4.*'1.000'.*spreadsheet"),
        (VALID_CSV.replace("query", "querry"), FileFormatError, "line 4.*'querry'.*'query'"),
        (VALID_CSV.replace("shirt", "shirt,red"), FileFormatError, "line 3 .*cells"),
        (VALID_CSV.replace("upper", "Hat"), FileFormatError, "'hat' column"),
        (VALID_CSV.replace("d.jpg", "a.jpg"), DatasetError, "lines 2 and 5"),
        (VALID_CSV.replace(",8,", ",7,"), DatasetError, "test: 7"),
        (VALID_CSV.replace("shirt", '"shirt'), FileFormatError, "line 3 .*quote"),
        (VALID_CSV.replace(",coat", ',"coat'), FileFormatError, "line 2 .*quote"),
        (VALID_CSV.replace("gallery,yes,coat", 'gallery,yes,"coat'), FileFormatError, "line 5 .*quote"),
        (VALID_CSV.encode("cp1252"), FileFormatError, "UTF-8"),
    ],
)
def test_csv_rejects_invalid_content(load_csv, content, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        load_csv(content)


@given(
    st.sampled_from([b"", b"query/", VALID_CSV.encode()]), st.binary(max_size=60) | st.text(max_size=60).map(str.encode)
)
def test_csv_and_protocol_readers_raise_only_v2e_errors(load_csv, tmp_path, prefix, suffix):
    with contextlib.suppress(V2EError):
        assert len(load_csv(prefix + suffix)[1]) == 3
    with contextlib.suppress(V2EError):
        assert read_protocol(tmp_path / "labels.csv", tmp_path) == {"query": [], "gallery": []}


def test_csv_training_uses_appearance_columns_and_does_not_store_metadata(tmp_path):
    run(build_tiny_config(tmp_path / "run", "DATASETS.NAMES", write_csv_with_metadata(tmp_path / "private")))
    schema = v2e.load(tmp_path / "run/model_final.pth").attribute_classifier.schema
    assert list(schema.columns_by_group) == ["has_hat", "upper_colour"]
    log = (tmp_path / "run/log.txt").read_text()
    assert "attributes: has_hat, upper_colour; metadata" in log
    assert "names it: name, consent, frame, height" in log
    for file_name in ("model_final.pth", "report.html", "queries.csv"):
        content = (tmp_path / "run" / file_name).read_bytes().lower()
        assert str(tmp_path).lower().encode() not in content
        assert b"person 1" not in content


def test_csv_uses_explicit_attribute_columns(tmp_path):
    dataset = open_dataset(write_csv_with_metadata(tmp_path), ["Consent"])
    assert dataset.load_attribute_labels().schema.names == ["consent=yes"]


def test_csv_rejects_unknown_attribute_column(tmp_path):
    dataset = open_dataset(write_csv_with_metadata(tmp_path), ["consnt"])
    with pytest.raises(DatasetError, match=r"'consnt'.*'consent'"):
        dataset.load_attribute_labels()


def test_blank_attribute_cell_is_unknown_in_batch(tmp_path):
    csv_path = write_csv_dataset(
        tmp_path, "hat,bag", lambda identity, _: f"{['yes', 'no', ''][identity % 3]},{identity % 2}"
    )
    loader = v2e.Trainer.build_train_loader(build_tiny_config(tmp_path, "DATASETS.NAMES", csv_path))
    batch = next(iter(loader))
    identities = [int(Path(path).name.partition("_")[0]) for path in batch["img_paths"]]
    assert batch["attributes_known"].tolist() == [[True, identity % 3 != 2] for identity in identities]


@pytest.mark.parametrize("prefix", ["", "cam1_"])
def test_identity_directories_train_and_evaluate(prefix, tmp_path):
    directory = tmp_path / "crops"
    for identity, index in np.ndindex(20, 3):
        write_random_image(directory / f"person {identity}" / f"{prefix}{index}.png", seed=3 * identity + index)
    name = str(directory)
    results = run(build_tiny_config(tmp_path / "run", "DATASETS.NAMES", name, "MODEL.V2E.EXPLAIN.ENABLED", False))[name]
    assert "48 images of 16 identities" in (tmp_path / "run/log.txt").read_text()
    # Every other image of an identity is a match, and no image matches itself.
    paths = [sample.path for sample in open_dataset(name).gallery]
    embeddings = v2e.load(tmp_path / "run/model_final.pth").embed(paths)
    identities = [Path(path).parent.name for path in paths]
    expected = evaluate(embeddings, embeddings, identities, identities, paths, paths)
    assert (results["queries"], results["mAP"]) == (12, pytest.approx(100 * expected.mAP))
    assert results["mAP"] < 80  # the images are random


def test_directory_dataset_reads_splits_and_cameras_from_paths(tmp_path):
    for name in ("Train/a/1.png", "query/b/x_c01_1.png", "gallery/b/x_cam1_2.png", "gallery/b/c2_3.png"):
        write_random_image(tmp_path / name)
    dataset = open_dataset(str(tmp_path))
    assert len(dataset.train) == 1
    assert dataset.query[0][1:] == ("b", "1")
    assert [sample.camera for sample in dataset.gallery] == ["2", "1"]


def test_run_rejects_test_set_without_matches_before_training(tmp_path):
    for name in ("query/a/1.png", "gallery/b/1.png"):
        write_random_image(tmp_path / name)
    with pytest.raises(DatasetError, match=f"query of {tmp_path}"):
        run(build_tiny_config(tmp_path / "run", "DATASETS.TESTS", str(tmp_path)))
    assert not list(tmp_path.glob("run/*.pth"))


def test_directory_dataset_parses_market_file_names(tmp_path):
    stems_by_directory = {
        "bounding_box_train": ["0001_c1s1_1_00", "0002_c12s1_1_00"],
        "gt_bbox": ["0001_c1s1_1_00"],
        "bounding_box_test": ["0003_c1s1_1_00", "0003_c12s1_2_00", "0004_c1s1_1_00", "-1_c1s1_1_00"],
    }
    for directory_name, stems in stems_by_directory.items():
        for stem in stems:
            write_random_image(tmp_path / directory_name / f"{stem}.jpg")
    dataset = open_dataset(str(tmp_path))
    assert len({sample.identity for sample in dataset.train}) == 2
    assert [sample[1:] for sample in dataset.gallery] == [(3, "12"), (3, "1"), (4, "1")]


@pytest.mark.parametrize(
    "template",
    [
        "{group}/{identity}/{index}.png",
        "val_{group}/{identity}_{index}.png",
        "{group}/{identity:04}_c1s1_{index}_00.png",
        "cam{group}/{identity}_{index}.png",
    ],
)
def test_directory_dataset_rejects_directories_with_several_identities(template, tmp_path):
    for identity, index in np.ndindex(8, 2):
        write_random_image(tmp_path / template.format(group="ab"[identity // 4], identity=identity, index=index))
    with pytest.raises(DatasetError, match=rf"directories \w*a, \w*b in {tmp_path}"):
        load_training_set(build_tiny_config(tmp_path, "DATASETS.NAMES", str(tmp_path)))


@pytest.fixture
def tracker_crop_overrides(tmp_path):
    """Config overrides for a training split in which each identity has one camera."""
    for track, frame in np.ndindex(8, 4):
        write_random_image(tmp_path / f"crops/train/track{track}/c{track % 2}_{frame}.png", seed=4 * track + frame)
    return ["DATASETS.NAMES", str(tmp_path / "crops"), "MODEL.V2E.EXPLAIN.ENABLED", False]


def test_tracker_crops_train_without_test_set(tracker_crop_overrides, tmp_path):
    assert run(build_tiny_config(tmp_path / "run", *tracker_crop_overrides)) == {}
    assert (tmp_path / "run/model_final.pth").is_file()


def test_tracker_crops_support_validation_set(tracker_crop_overrides, tmp_path):
    cfg = build_tiny_config(
        tmp_path, *tracker_crop_overrides, "DATASETS.TESTS", "Validation", "DATASETS.VALIDATION_IDENTITIES", 2
    )
    assert len(load_test_sets(cfg)[0].query) == 8
