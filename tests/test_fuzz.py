"""Fuzzes v2e's parsers with mutated copies of valid input. Each must return a result or raise a V2EError."""

import json
from contextlib import suppress

import pytest
from fastreid.data.datasets import DATASET_REGISTRY
from hypothesis import given
from hypothesis import strategies as st
from support import write_random_image

from v2e import V2EError
from v2e.config import load_config
from v2e.data.datasets.agreid_v2 import read_protocol
from v2e.data.datasets.custom.csv_dataset import CsvDataset
from v2e.data.peta_format import read_label_file
from v2e.experiments.observer_study.analysis import analyze_answers, read_study_file
from v2e.experiments.observer_study.answers import read_answers

STUDY_RECORD = {"format_version": 1, "distinct": ["hair"], "classes": [{"group": "hair", "error_rate": 0.1}]}
TEXT_AND_READER_BY_KIND = {
    "protocol": ("query/a.png\ngallery/b.png\n", lambda path: read_protocol(path, path.parent)),
    "labels": ("0001 hairShort upperBodyRed\r\n0002.png personalMale\r\n", read_label_file),
    "dataset": (
        "path,identity,camera,split,hat\nquery/a.png,1,c,train,yes\ngallery/b.png,2.0,d,train,no\n",
        lambda path: (CsvDataset(path).train, CsvDataset(path).load_attribute_labels()),
    ),
    "answers": (
        "observer,image,Q1,carrying\nexpert,a,male,folder+backpack\n1,a,female,none\n2,a,not sure,folder\n",
        lambda path: analyze_answers(read_answers(path)),
    ),
    "study": (json.dumps(STUDY_RECORD), read_study_file),
    "config": (
        "_BASE_: configs/Base.yml\nSEED: 1\nSOLVER: &s {STEPS: [1, 2], BASE_LR: 1e-3}\nINPUT:\n  SIZE_TEST: (8, 4)\n",
        load_config,
    ),
}
FILE_NAME_BY_DATASET = {
    "AGReIDv2": "P0001T04041A0C0F31.jpg",
    "Market1501": "0002_c1s1_000451_03.jpg",
    "UAVHuman": "P000S00G10B10H10UC022000LC021000A000R0_08241716_170_bbx.jpg",
    "CARGO": "Cam1_day_1_1.jpg",
    "VIPeR": "cam_a/000_45.bmp",
    "PRID": "0001_a.png",
}
SPECIAL_TOKENS = [
    *"\0\n\r\t \"',;:=[]{}()&*!|>#%@`\\/.-+?~\ufeff\u0663\u00b2",
    *("*s", "<<: ", "!!set ", "!!int ", "!!binary ", "!!timestamp ", "2020-13-45", "0x_", "1e999", ".nan", "NaN"),
    *("null", "true", "9" * 5000, "[" * 3000, "../", "expert", "{[1]: 2}", "{{1}}"),
]
INSERTIONS = st.sampled_from(SPECIAL_TOKENS).map(str.encode) | st.binary(max_size=3)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), INSERTIONS), min_size=1, max_size=4)


def mutate_text(text, edits):
    content = text.encode()
    for relative_position, removed_count, insertion in edits:
        start = int(relative_position * len(content))
        content = content[:start] + insertion + content[start + removed_count :]
    return content


@pytest.fixture(scope="module")
def fuzz_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    write_random_image(directory / "query/a.png")
    write_random_image(directory / "gallery/b.png")
    return directory


@pytest.mark.parametrize("kind", TEXT_AND_READER_BY_KIND)
def test_reader_accepts_valid_file(fuzz_directory, kind):
    (fuzz_directory / kind).write_text(TEXT_AND_READER_BY_KIND[kind][0])
    assert TEXT_AND_READER_BY_KIND[kind][1](fuzz_directory / kind)


@pytest.mark.parametrize("kind", TEXT_AND_READER_BY_KIND)
@given(edits=EDITS)
def test_reader_raises_only_v2e_errors_that_name_the_file(fuzz_directory, kind, edits):
    text, read_file = TEXT_AND_READER_BY_KIND[kind]
    (fuzz_directory / kind).write_bytes(mutate_text(text, edits))
    try:
        assert read_file(fuzz_directory / kind)
    except V2EError as error:
        assert str(fuzz_directory) in str(error) or "t-test" in str(error)


@pytest.mark.parametrize("dataset", FILE_NAME_BY_DATASET)
@given(edits=EDITS)
def test_parse_path_raises_only_v2e_errors(dataset, edits):
    reader = object.__new__(DATASET_REGISTRY.get(dataset))  # parsing needs no files
    assert reader.parse_path(FILE_NAME_BY_DATASET[dataset])
    with suppress(V2EError):
        sample = reader.parse_path(mutate_text(FILE_NAME_BY_DATASET[dataset], edits).decode(errors="surrogateescape"))
        assert sample is None or isinstance(sample.identity, int)
