"""Tabulate the scores of several runs, with seeds pooled and paired differences from a baseline."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="output directories of runs, or their parent directories"
    )
    parser.add_argument("--baseline", metavar="RUN", help="report each other run's difference from this one")
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="also write the table to a .md, .tex, .csv or .txt file; repeatable",
    )


def execute_command(args: Namespace) -> None:
    from v2e.evaluation.comparison import compare_runs

    table = compare_runs(args.runs, args.baseline)
    for path in args.output:
        table.write(path)
    print(table)
