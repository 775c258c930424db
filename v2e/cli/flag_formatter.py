"""Translates the Python parameters in the library's errors and log lines into the running command's flags."""

import re
from argparse import ArgumentParser
from dataclasses import dataclass
from typing import Self

PARAMETER_PATTERN = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`")


@dataclass(frozen=True)
class FlagFormatter:
    """A function that rewrites a message for one command. It can be pickled, for the processes of a training run.

    A parameter belongs to the argument whose `dest` is its name, so each `dest` is named like the library's parameter.
    For `v2e index`, `fps` becomes --fps, `fps=25` becomes --fps 25, `adapt=True` becomes --adapt, `adapt=False` becomes
    --no-adapt, and `sources` becomes SOURCE. Backticked text that the command has no argument for is unchanged.
    """

    flags_by_parameter: dict[str, tuple[str, ...]]  # the option strings, or the metavar of a positional argument

    @classmethod
    def from_parser(cls, parser: ArgumentParser) -> Self:
        actions = [action for action in parser._actions if action.dest != "help"]  # argparse has no public accessor
        return cls({action.dest: tuple(action.option_strings or [str(action.metavar)]) for action in actions})

    def __call__(self, message: str) -> str:
        return PARAMETER_PATTERN.sub(self._replace_parameter, message)

    def _replace_parameter(self, match: re.Match[str]) -> str:
        flags = self.flags_by_parameter.get(match["name"])
        value = match["value"]
        if flags is None:
            return match[0]
        if value in (None, "True"):
            return flags[0]
        if value == "False":
            return next((flag for flag in flags if flag.startswith("--no-")), match[0])
        return f"{flags[0]} {value}"
