import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ttest_1samp
from support import REPO_ROOT

from v2e.cli import main
from v2e.data.peta_format import DISTINCT_GROUPS, QUESTIONS, SCHEMA, read_subset_attributes
from v2e.errors import FileFormatError, V2EError
from v2e.experiments.observer_study.analysis import analyze_answers, read_study_file, run_t_test, score_response
from v2e.experiments.observer_study.answers import parse_image_path, read_answers

EXAMPLE_ANSWERS = REPO_ROOT / "projects/AttributeSearch/constructed_answers.csv"
# From Table IV, except for Q2, where the paper repeats Q1's value.
EXPECTED_T_VALUES = [6.492, 6.490, 3.055, 0.656, 17.883, 9.80, 13.571, 7.203, 7.638, 5.001, 0.562, 1.135, 4.096]


def parse_sheet(directory, text):
    path = directory / "answers.csv"
    path.write_text(text)
    return read_answers(path)


def test_study_reproduces_table_4_from_constructed_answers(tmp_path, capsys):
    assert main(["study", str(EXAMPLE_ANSWERS), "--output", str(tmp_path), "--json"]) == 0
    classes = json.loads(capsys.readouterr().out)["classes"]
    assert [row["t"] for row in classes] == pytest.approx(EXPECTED_T_VALUES, abs=2e-3)
    assert [round(classes[index]["p"], 3) for index in (2, 3, 10, 11)] == [0.002, 0.258, 0.288, 0.131]
    assert classes[0]["p"] == pytest.approx(2.032023481e-8)
    assert read_study_file(tmp_path / "study.json")[0] == list(DISTINCT_GROUPS)
    assert Image.open(tmp_path / "figure3.png").width > 1000


@given(st.lists(st.sampled_from([0.0, 50.0, 100.0]), min_size=2, max_size=30).map(np.array), st.floats(10, 50))
def test_t_test_matches_scipy(scores, chance_score):
    _, t, p = run_t_test(scores, chance_score)
    if np.ptp(scores):
        assert (t, p) == pytest.approx(tuple(ttest_1samp(scores, chance_score, alternative="greater")))
    else:
        assert (t, p) == (None, float(scores[0] <= chance_score))


@pytest.mark.parametrize(
    ("question_index", "response", "ground_truth", "expected_score"),
    [
        (3, [1, 0, 0, 0], [1, 1, 0, 0], 100),
        (3, [0, 0, 0, 0], [0, 0, 0, 0], 100),
        (3, [0, 0, 1, 0], [0, 0, 0, 0], 0),
        (3, [np.nan] * 4, [0, 0, 0, 0], 0),
        (11, [1, 0, 1, 0], [1, 1, 0, 0], 50),
        (11, [1, 1, 1, 1], [1, 1, 0, 0], 100),
    ],
)
def test_score_response_follows_paper(question_index, response, ground_truth, expected_score):
    score = score_response(QUESTIONS[question_index], np.array(response, float), np.array(ground_truth, bool))
    assert score == expected_score


def test_read_answers_accepts_spreadsheet_variations(tmp_path):
    canonical_text = "observer,image,gender,carrying\nexpert,a/1.png,male,none\n1,a/1.png,female,backpack+folder"
    spreadsheet_text = (
        "\ufeffMy study\n\nPicture;Participant;Date;Q12;Q1 Gender\nA\\1.PNG;Expert;;None of the above;M\n;;;;\n"
        'a/1.png;1;today;"Folder; Backpack";Woman \nb.png;1;;;\n'
    )
    np.testing.assert_equal(parse_sheet(tmp_path, spreadsheet_text), parse_sheet(tmp_path, canonical_text))


def test_analyze_answers_flags_observer_who_selects_all_options(tmp_path):
    text = "observer,image,accessory\nexpert,a,hat\nfirst,a,hat+hairband+sunglasses+headphones\nsecond,a,hat"
    assert analyze_answers(parse_sheet(tmp_path, text)).select_all_observers == ["first"]


@pytest.mark.parametrize(
    ("rows", "pattern"),
    [
        ("expert,a,male\n1,a,femail", "line 3, gender: .*'femail'.*'female'"),
        ("expert,a,male\n1,a,male+female", r"line 3, gender: 'male\+female'"),
        ("expert,a,male\n1,a,male\n1,A,male", "lines 3 and 4"),
        ("1,a,male", "line 2: image 'a'"),
        ("expert,a,not sure\n1,a,male", "line 2, gender: .*expert"),
        ("1,a,", r"answers\.csv has no answers"),
    ],
)
def test_read_answers_rejects_invalid_rows(tmp_path, rows, pattern):
    with pytest.raises(FileFormatError, match=pattern):
        parse_sheet(tmp_path, f"observer,image,gender\n{rows}")


def test_read_answers_rejects_misspelled_question_column(tmp_path):
    with pytest.raises(FileFormatError, match=r"'sleves'.*'sleeves'"):
        parse_sheet(tmp_path, "observer,image,gender,sleves\nexpert,a,male,long\n1,a,male,long")


def test_blank_sheet_filled_with_peta_labels_scores_100(peta, tmp_path, capsys):
    path = tmp_path / "sheet.csv"
    assert main(["study", str(path), "--blank", "--pictures", "peta", "--observers", "3"]) == 0
    assert "jacket, suit" in capsys.readouterr().out
    header, *rows = csv.reader(path.read_text().splitlines())
    assert len({row[1] for row in rows if (peta / row[1]).is_file()}) == 15
    for row in rows:
        subset, identity = parse_image_path(row[1])
        labels = read_subset_attributes(subset)[identity]
        value_by_group = {
            attribute.group: attribute.value for attribute, label in zip(SCHEMA.attributes, labels) if label
        }
        row[2:] = [value_by_group.get(group, "none") for group in header[2:]]
    path.write_text("\n".join(map(",".join, [header, *rows])))
    assert {row.mean for row in analyze_answers(read_answers(path)).classes} == {100}


def test_blank_sheet_does_not_overwrite_existing_file(tmp_path):
    path = tmp_path / "sheet.csv"
    text = "observer,image,gender\n1,a,male"
    path.write_text(text)
    assert main(["study", str(path), "--blank"]) == 1
    assert path.read_text() == text


CELLS = st.sampled_from(["expert", "1", "a", "male", "none", "hat+", '"', ",", ",", ";", "\n"]) | st.text(max_size=2)


@given(st.lists(CELLS, max_size=20).map("".join))
def test_read_answers_rejects_or_binarizes_arbitrary_text(tmp_path_factory, text):
    try:
        sheet = parse_sheet(tmp_path_factory.getbasetemp(), f"observer,image,gender,Q13\nexpert,a,male,hat\n1,a,{text}")
    except V2EError:
        return
    assert all(set(np.nan_to_num(answer.response)) <= {0, 1} for answer in sheet.answers)
