import logging
import pickle

import pytest

from v2e.cli import main
from v2e.cli.entry_point import build_parser

INDEX_COMMAND = "index videos --output gallery"


def get_formatter(command):
    return build_parser().parse_args(command.split()).format_message


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        (INDEX_COMMAND, "Pass `fps` or `batch_size`.", "Pass --fps or --batch-size."),
        (INDEX_COMMAND, "Pass `fps=25`.", "Pass --fps 25."),
        (INDEX_COMMAND, "`adapt=True`, `adapt=False`", "--adapt, --no-adapt"),
        (INDEX_COMMAND, "`sources` is empty.", "SOURCE is empty."),
        ("remove gallery --id 1", "`ids` is empty.", "--id is empty."),
        ("evaluate", "Pass `datasets`.", "Pass --dataset."),
        ("export --weights a --output b", "`tracker`", "--for"),
    ],
)
def test_parameter_is_replaced_by_flag(command, message, expected):
    assert get_formatter(command)(message) == expected


@pytest.mark.parametrize("message", ["Run `v2e calibrate`.", "Pass `top`.", "`restore=False`", "`help`", "fps"])
def test_text_without_matching_flag_is_unchanged(message):
    assert get_formatter(INDEX_COMMAND)(message) == message


def test_formatter_can_be_pickled():
    formatter = pickle.loads(pickle.dumps(get_formatter("train --config-file a")))
    assert formatter("`num_gpus`") == "--num-gpus"


def test_library_error_is_printed_with_flag(trained_run, tmp_path, capsys):
    sequence = tmp_path / "sequence"
    sequence.mkdir()
    (sequence / "seqinfo.ini").write_text("[Sequence]\n")
    weights = trained_run / "model_final.pth"
    main(["index", str(sequence), "--weights", str(weights), "--output", str(tmp_path / "gallery")])
    stderr = capsys.readouterr().err
    assert "pass --fps." in stderr
    assert "`fps`" not in stderr


def test_log_line_is_printed_with_flag(monkeypatch, capsys):
    def log_warning(args):
        logging.getLogger("v2e.video").warning("Pass `fps`.")

    monkeypatch.setattr("v2e.cli.commands.index.execute_command", log_warning)
    assert main(INDEX_COMMAND.split()) == 0
    assert capsys.readouterr().err == "Warning: Pass --fps.\n"
