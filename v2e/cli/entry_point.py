"""Parses the command line and runs the selected command."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module

from v2e import __version__
from v2e.cli.flag_formatter import FlagFormatter
from v2e.plugins import load_plugin
from v2e.utils.logging import run_command

COMMANDS = (
    "demo",
    "train",
    "evaluate",
    "table",
    "check-gpu",
    "reproduce",
    "models",
    "embed",
    "index",
    "search",
    "serve",
    "compare",
    "info",
    "cameras",
    "remove",
    "calibrate",
    "export",
    "zeroshot",
    "study",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a `v2e` command.

    Args:
        arguments: the command line without the program name. By default, `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after an error, or 128 plus the number of an interrupting signal.

    Raises:
        SystemExit: after --help or --version, and with status 2 for invalid usage.
    """
    parser = build_parser()
    # parse_args would reject the KEY VALUE overrides that follow a flag.
    args, unparsed = parser.parse_known_args(arguments)
    if unparsed and (not hasattr(args, "overrides") or any(argument.startswith("--") for argument in unparsed)):
        parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
    args.overrides = [*getattr(args, "overrides", ()), *unparsed]
    return run_command(lambda: _execute_with_plugins(args), args.format_message)


def build_parser() -> ArgumentParser:
    """Return the parser, with a subparser for each of `COMMANDS`."""
    parser = ArgumentParser("v2e", description="Person re-identification across drone, CCTV and wearable cameras.")
    parser.add_argument("--version", action="version", version=f"v2e {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"v2e.cli.commands.{name.replace('-', '_')}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(
            execute_command=module.execute_command, format_message=FlagFormatter.from_parser(subparser)
        )
    return parser


def _execute_with_plugins(args: Namespace) -> int | None:
    for plugin in getattr(args, "plugin", ()):
        load_plugin(plugin)
    return args.execute_command(args)
