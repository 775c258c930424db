import numpy as np
import pytest

from v2e.errors import FileFormatError
from v2e.io.mot import compute_tracks_digest, read_tracks, write_tracks
from v2e.utils.hashing import compute_digest

EXPECTED_ROWS = [[1, 7, 9.5, 19, 30, 60], [2, 7, 11, 19, 30, 60]]


@pytest.mark.parametrize(
    "text",
    [
        "1,7,10.5,20,30,60,1,-1,-1,-1\n2,7,12,20,30,60,1,-1,-1,-1\n",
        "\ufeff2, 7, 12, 20, 30, 60\r\n\r\n1.0, 7.0, 10.5, 20, 30, 60,\r\n",
        "frame,id,bb_left,bb_top,bb_width,bb_height\n1,7,10.5,20,30,60\n2,7,12,20,30,60",
        "1;7;10,5;20;30;60\n2;7;12;20;30;60",
        "1\t7\t10.5\t20\t30\t60\n2\t7\t12\t20\t30\t60",
        "0 7 10.5 20 30 60\n1 7 12 20 30 60",
        "1,7,10.5,20,30,60,1,1,1\n2,7,12,20,30,60,1,1,1\n1,9,5,5,80,40,0,3,1\n2,-1,5,5,8,8,1",
    ],
)
def test_read_tracks_accepts_tracker_and_spreadsheet_formats(text, tmp_path):
    (tmp_path / "t.txt").write_text(text, "utf-8")
    np.testing.assert_array_equal(read_tracks(tmp_path / "t.txt"), EXPECTED_ROWS)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("1,7,10,20,30,60\n2,7,12,20", "line 2"),
        ("1,7,10,20,-30,60", "line 1"),
        ("1,7,nan,20,30,60", "line 1"),
        ("frame,id,x1,y1,x2,y2\n1,7,10,20,40,80", "line 1"),
        ("frame,id,top,left,width,height\n1,7,10,20,40,80", "line 1"),
        ("1,-1,10,20,30,60", "`tracks`"),
        ("1,7,0.1,0.2,0.1,0.3", "fractions"),
        ("1,7,10,20,30,60\n1,7,90,20,30,60", "track 7 in frame 1"),
        ("these are\nmy notes", "no boxes"),
    ],
)
def test_read_tracks_rejects_malformed_file(text, pattern, tmp_path):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(FileFormatError, match=f"t.txt.*{pattern}"):
        read_tracks(tmp_path / "t.txt")


def read_track_ids(directory, text):
    (directory / "t.txt").write_text(text)
    return read_tracks(directory / "t.txt")[:, 1].tolist()


def format_class_rows(*suffixes):
    return "".join(f"1,{track_id},10,20,30,60,1,{suffix}\n" for track_id, suffix in enumerate(suffixes, 1))


@pytest.mark.parametrize(
    ("suffixes", "labels", "expected_ids"),
    [
        (("1,1.0", "2,1.0"), "car\nPerson\n", [2]),
        (("1,0.5", "3,1", "7,1", "12,1"), None, [1, 3]),  # MOT16
        (("1,0,0", "2,0,1", "4,1,2"), None, [1, 2]),  # VisDrone
        (("0,5", "2,6"), None, [1]),  # COCO
        (("car", "person"), None, [2]),
        (("4,12,0", "-4.1,7.2,0"), None, [1, 2]),  # MOT15's world coordinates
    ],
)
def test_read_tracks_keeps_only_people(suffixes, labels, expected_ids, tmp_path):
    if labels:
        (tmp_path / "labels.txt").write_text(labels)
    assert read_track_ids(tmp_path, format_class_rows(*suffixes)) == expected_ids


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (format_class_rows("1,1", "2,1"), "classes 1, 2 .*labels.txt"),
        ("1;7;1,234;20;30;60", "line 1: 1,234 is ambiguous"),
        ("1;7;1.012;20;30;60", "line 1: 1.012 is ambiguous"),
        ("1,1.84467E+19,10,20,30,60", "rounded"),
    ],
)
def test_read_tracks_names_ambiguity(text, pattern, tmp_path):
    with pytest.raises(FileFormatError, match=pattern):
        read_track_ids(tmp_path, text)


@pytest.mark.parametrize("text", ['"1,200",7,"1,011.5",21,30,60', "1.200;7;1.011,5;21;30;60"])
def test_read_tracks_parses_digit_groups(text, tmp_path):
    (tmp_path / "t.txt").write_text(text)
    assert read_tracks(tmp_path / "t.txt").tolist() == [[1200, 7, 1010.5, 20, 30, 60]]


def test_header_locates_class_column(tmp_path):
    assert read_track_ids(tmp_path, "frame,id,x,y,w,h,class,score\n1,1,9,9,9,9,0,0.9\n1,2,9,9,9,9,2,0.8") == [1]


def test_adjacent_large_track_ids_stay_distinct(tmp_path):
    track_ids = read_track_ids(tmp_path, f"1,{2**64 + 1},10,20,30,60\n1,{2**64 + 2},10,20,30,60")
    assert len(set(track_ids)) == 2
    assert max(track_ids) < 2**53


def test_write_tracks_counts_pixels_from_one(tmp_path):
    write_tracks(tmp_path / "t.txt", {7: np.array([[1, 0, 5, 30, 60]])})
    assert (tmp_path / "t.txt").read_text() == "1,7,1.00,6.00,30.00,60.00,1,-1,-1,-1\n"


def test_digest_of_format_2_is_recognized(tmp_path):
    (tmp_path / "t.txt").write_text(format_class_rows("1,1", "3,1"))
    legacy_digest = compute_digest(np.array([[1.0, 1, 10, 20, 30, 60], [1, 2, 10, 20, 30, 60]]))
    assert compute_tracks_digest(tmp_path / "t.txt", legacy_digest) == legacy_digest
    assert compute_tracks_digest(tmp_path / "t.txt") != legacy_digest
