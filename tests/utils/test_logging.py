import logging

from v2e.errors import InvalidArgumentError
from v2e.utils.logging import run_command


def test_run_command_applies_format_message_to_log_lines_and_errors(capsys, monkeypatch):
    monkeypatch.setattr("atexit.register", lambda function: function)  # keeps pytest's standard error open on exit

    def run_failing_command():
        logging.getLogger("v2e.test").warning("Ignoring `fps`.")
        raise InvalidArgumentError("Pass `fps`.")

    assert run_command(run_failing_command, lambda message: message.replace("`fps`", "--fps")) == 1
    assert capsys.readouterr().err == "Warning: Ignoring --fps.\nError: Pass --fps.\n"
