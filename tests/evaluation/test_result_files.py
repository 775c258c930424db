"""The names of test sets in results.json."""

import json

from v2e.evaluation.results import Evaluation


def test_keys_have_no_directories_and_stay_distinct(tmp_path):
    names = ["/home/user/north/test", r"C:\Users\user\south\test", "Market1501"]
    Evaluation({name: {"mAP": index} for index, name in enumerate(names)}).write_files(tmp_path)
    expected = {"test": {"mAP": 0}, "test (2)": {"mAP": 1}, "Market1501": {"mAP": 2}}
    assert json.loads((tmp_path / "results.json").read_text()) == expected
