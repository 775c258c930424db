"""Generate a small synthetic dataset, then train and evaluate V2E on it. Downloads nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from v2e.cli.arguments import add_overrides_argument, add_plugin_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("logs/demo"),
        metavar="DIR",
        help="the directory for the data and the training run (default: %(default)s)",
    )
    add_plugin_argument(parser)
    add_overrides_argument(parser, "config overrides, such as SOLVER.MAX_EPOCH 10")


def execute_command(args: Namespace) -> None:
    from v2e.experiments.demo import run_demo

    run_demo(args.output, args.overrides)
