"""Train every row of the paper's Table VI or VII, and print the scores next to the published ones."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from v2e.cli.arguments import add_overrides_argument, add_plugin_argument, parse_positive_int
from v2e.cli.operations import reproduce_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", choices=("table6", "table7"), metavar="TABLE", help="%(choices)s")
    parser.add_argument("--list", action="store_true", help="print the rows and their configs, without training")
    parser.add_argument(
        "--dataset", metavar="NAME", help="agreid_v2, market1501 or uav_human; for table7 also market1501_cpu or demo"
    )
    parser.add_argument(
        "--seeds",
        type=parse_positive_int,
        default=1,
        metavar="N",
        help="runs per row, with consecutive seeds from the config key SEED (default: %(default)s)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("logs/reproduce"),
        metavar="DIR",
        help="the directory for the runs and tables (default: %(default)s)",
    )
    parser.add_argument(
        "--num-gpus", type=parse_positive_int, default=1, metavar="N", help="GPUs per run (default: %(default)s)"
    )
    parser.add_argument(
        "--jobs", type=parse_positive_int, default=1, metavar="N", help="concurrent runs (default: %(default)s)"
    )
    add_plugin_argument(parser)
    add_overrides_argument(parser, "config overrides for every row")


def execute_command(args: Namespace) -> int:
    from v2e.experiments.reproduce import build_rows, select_benchmarks

    if args.list:
        for benchmark in select_benchmarks(args.table, args.dataset):
            for row in build_rows(args.table, benchmark):
                print(f"{benchmark.name:<15} {row.paper.name:<17} {row}")
        return 0
    errors = reproduce_table(args)
    for error in errors:
        print(f"Error: {args.format_message(error)}", file=sys.stderr)
    return 1 if errors else 0
