"""The readers of the public benchmarks, and the training and test sets that are built from them."""

import shutil

import numpy as np
import pytest
import scipy.io
from fastreid.data.datasets import DATASET_REGISTRY
from hypothesis import given
from hypothesis import strategies as st
from support import build_tiny_config, write_random_image

from v2e.compat.registry import get_registry_entries
from v2e.data.agreid_format import ATTRIBUTE_FILE, PROTOCOLS
from v2e.data.datasets import load_test_sets, load_training_set, market1501
from v2e.data.datasets.build import open_dataset
from v2e.errors import DatasetError, FileFormatError


def build_config(*names, validation_identity_count=0):
    return build_tiny_config(
        "unused", "DATASETS.NAMES", names or ["AGReIDv2"], "DATASETS.VALIDATION_IDENTITIES", validation_identity_count
    )


def list_agreid_test_samples():
    """Return each protocol's query and gallery samples, without the directories in their paths."""
    return {
        test_set.name: [
            [(sample.path[-26:], sample.identity, sample.camera) for sample in split]
            for split in (test_set.query, test_set.gallery)
        ]
        for test_set in load_test_sets(build_config())
    }


def write_splits(directory, **file_names_by_split):
    for split, file_names in file_names_by_split.items():
        for file_name in file_names:
            write_random_image(directory / split / file_name)


def get_attribute_names(labels, sample):
    return np.array(labels.schema.names)[labels.get_values(sample.path)].tolist()


@pytest.fixture
def empty_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTREID_DATASETS", str(tmp_path))
    return tmp_path


def test_agreid_v2_has_88_attributes_in_15_groups():
    training_set = load_training_set(build_config(), with_attributes=True)
    assert (len(training_set), training_set.num_classes, training_set.attributes.shape) == (144, 24, (144, 88))
    assert (training_set.attributes.sum(1) == 15).all()
    assert "upper=hoodie" in training_set.schema.names


def test_agreid_v2_has_four_protocols():
    cameras = {
        test_set.name: ({sample.camera for sample in test_set.query}, {sample.camera for sample in test_set.gallery})
        for test_set in load_test_sets(build_config())
    }
    expected = {"A2C": ({0}, {3}), "A2W": ({0}, {2}), "C2A": ({3}, {0}), "W2A": ({2}, {0})}
    assert cameras == {f"AGReIDv2_{name}": pair for name, pair in expected.items()}


@given(
    st.integers(0, 9999),
    st.integers(0, 99999),
    st.integers(0, 2),
    st.sampled_from([0, 2, 3]),
    st.from_regex(r"[0-9]{1,6}[a-z]?", fullmatch=True),
)
def test_agreid_identity_combines_person_time_and_altitude(person, time, altitude, camera, frame):
    sample = open_dataset("AGReIDv2").parse_path(f"x/P{person:04d}T{time:05d}A{altitude}C{camera}F{frame}.jpg")
    assert sample[1:] == (person * 10**6 + time * 10 + altitude, camera)


def test_agreid_v2_supports_nested_layout(dataset_copy):
    expected = list_agreid_test_samples()
    for name in ("train_all", "query", "gallery"):
        shutil.move(dataset_copy / name, dataset_copy / "AG-ReID.v2" / name)
    assert list_agreid_test_samples() == expected
    assert load_training_set(build_config(), with_attributes=True).attributes.shape == (144, 88)


def test_protocol_file_accepts_windows_formatting(dataset_copy):
    expected = list_agreid_test_samples()
    protocol_file = dataset_copy / PROTOCOLS[0].file_name
    lines = [line.replace("/", "\\").upper() + " " for line in reversed(protocol_file.read_text().split())]
    protocol_file.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert list_agreid_test_samples() == expected


@pytest.mark.parametrize(
    ("line", "error_type", "pattern"),
    [
        ("query/P9/P0099T04041A0C0F1.jpg", DatasetError, "P0099T04041A0C0F1.jpg"),
        ("Aerial to CCTV", FileFormatError, "line 1"),
    ],
)
def test_protocol_file_rejects_invalid_line(dataset_copy, line, error_type, pattern):
    protocol_file = dataset_copy / PROTOCOLS[1].file_name
    protocol_file.write_text(f"{line}\n{protocol_file.read_text()}")
    with pytest.raises(error_type, match=pattern):
        load_test_sets(build_config())


def test_attribute_file_is_required_only_with_attributes(dataset_copy):
    (dataset_copy / ATTRIBUTE_FILE).unlink()
    assert len(load_training_set(build_config())) == 144
    with pytest.raises(DatasetError, match=f"{ATTRIBUTE_FILE}.*github.com.*EXPLAIN.ENABLED False"):
        load_training_set(build_config(), with_attributes=True)


def test_training_set_rejects_identity_without_attribute_row(dataset_copy):
    write_random_image(dataset_copy / "train_all/x/P0777T04041A0C0F1.jpg")
    with pytest.raises(DatasetError, match=r"attribute file.*P0777T04041A0"):
        load_training_set(build_config(), with_attributes=True)


def test_training_set_rejects_test_identity(dataset_copy):
    shutil.copy(min(dataset_copy.glob("query/*/*.jpg")), dataset_copy / "train_all")
    with pytest.raises(DatasetError, match=r"test: 8040410\."):
        load_training_set(build_config())


def test_unofficial_image_count_logs_warning(dataset_copy, caplog):
    (dataset_copy / "GENERATED.txt").unlink()
    assert not load_test_sets(build_config())[0].is_synthetic
    assert "AGReIDv2_A2C has 6 query images, not the official 2,356" in caplog.text


@pytest.mark.parametrize("name", ["AGReIDv2", "AGReIDv1", "Market1501", "UAVHuman", "CARGO"])
def test_missing_dataset_error_names_url_and_directory(empty_root, name):
    with pytest.raises(DatasetError, match=f"https://.* {empty_root}"):
        load_training_set(build_config(name))


def test_training_set_excludes_validation_identities():
    training_set = load_training_set(build_config(validation_identity_count=5), with_attributes=True)
    validation_identities = {sample.identity for sample in training_set.validation.gallery}
    assert (len(validation_identities), training_set.num_classes, len(training_set.attributes)) == (5, 19, 114)
    assert not validation_identities & {sample.identity for sample in training_set.samples}


def test_combined_datasets_keep_integer_identities_distinct(monkeypatch):
    for name in "AB":
        reader = type(name, (), {"train": [("b.jpg", 2, 0, "extra"), ("a.jpg", 1, 0, "extra")]})
        monkeypatch.setitem(get_registry_entries(DATASET_REGISTRY), name, lambda reader=reader, **_: reader)
    training_set = load_training_set(build_config("A", "B"))
    assert training_set.targets.tolist() == [0, 1, 2, 3]
    assert [sample.path for sample in training_set.samples] == ["a.jpg", "b.jpg"] * 2


@pytest.fixture
def market_dataset(empty_root):
    directory = empty_root / "Market-1501-v15.09.15"
    write_splits(
        directory,
        bounding_box_train=["0002_c3s1_0_0.jpg"],
        query=["0001_c1s1_0_0.jpg"],
        bounding_box_test=["-1_c1s1_0_0.jpg", "0000_c1s1_0_0.jpg", "0001_c2s1_0_0.jpg.jpg"],
    )

    def create_partition(identity, fields, positive_field):
        return {**{field: [1 + (field == positive_field)] for field in fields}, "age": [3], "image_index": [identity]}

    # As in the real file, the partitions order their fields differently.
    partitions = {
        "train": create_partition("0002", list(market1501.ATTRIBUTE_BY_FIELD), "hat"),
        "test": create_partition("0001", sorted(market1501.ATTRIBUTE_BY_FIELD), "upred"),
    }
    scipy.io.savemat(directory / "market_attribute.mat", {"market_attribute": partitions})
    return open_dataset("Market1501")


def test_market_drops_junk_and_keeps_distractors(market_dataset):
    assert [sample[1:] for sample in market_dataset.gallery] == [(0, 0), (1, 1)]


def test_market_reads_attribute_fields_by_name(market_dataset):
    labels = market_dataset.load_attribute_labels()
    assert len(labels.schema) == 26
    assert get_attribute_names(labels, market_dataset.train[0]) == ["hat=yes"]
    assert get_attribute_names(labels, market_dataset.query[0]) == ["upper_color=red"]
    assert labels.get_values(market_dataset.gallery[0].path) is None


def test_uav_human_parses_labels_from_file_names(empty_root):
    template = "P{}S01G10B50H20UC022000LC111000A003R0_08241716_170_bbx.jpg"
    gallery = [template.format("007"), "D_00012_bbx.jpg"]
    write_splits(
        empty_root / "UAV-Human",
        bounding_box_train=[template.format("001")],
        query=gallery[:1],
        bounding_box_test=gallery,
    )
    dataset = open_dataset("UAVHuman")
    assert [sample[1:] for sample in dataset.gallery] == [(-2, 0), (701, 3170)]
    labels = dataset.load_attribute_labels()
    assert len(labels.schema) == 38
    expected = "gender=male hat=black upper_color=black upper_style=short lower_color=pink lower_style=long"
    assert get_attribute_names(labels, dataset.query[0]) == expected.split()


def test_agreid_v1_has_protocols_in_both_directions(empty_root):
    aerial, ground = ([f"P000{person}T04041A0C{camera}F1.jpg" for person in (1, 2)] for camera in (0, 3))
    write_splits(
        empty_root / "AG-ReID",
        query_all_c0=aerial,
        query_all_c3=ground,
        bounding_box_test_all_c0=aerial,
        bounding_box_test_all_c3=ground,
    )
    test_sets = load_test_sets(build_config("AGReIDv1"))
    cameras = {test_set.name: (test_set.query[0].camera, test_set.gallery[0].camera) for test_set in test_sets}
    assert cameras == {"AGReIDv1_A2G": (0, 3), "AGReIDv1_G2A": (3, 0)}


def test_cargo_protocols_select_cameras(empty_root):
    names = [f"Cam{camera}/Cam{camera}_day_{identity}_1.jpg" for camera in (1, 5, 6, 13) for identity in (7, 8)]
    write_splits(empty_root / "CARGO", query=names, gallery=names)
    test_sets = load_test_sets(build_config("CARGO"))
    cameras = {test_set.name: sorted(sample.camera for sample in test_set.gallery)[::2] for test_set in test_sets}
    assert cameras == {"CARGO_ALL": [0, 4, 5, 12], "CARGO_AA": [0, 4], "CARGO_GG": [5, 12], "CARGO_AG": [0, 0, 1, 1]}
