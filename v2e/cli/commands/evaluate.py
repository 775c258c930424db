"""Score a model or precomputed embeddings on test sets, with confidence intervals and breakdowns."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_json_argument, add_model_arguments, add_overrides_argument, split_trailing_overrides
from v2e.errors import InvalidArgumentError
from v2e.utils.memory import pause_garbage_collection


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser, "none; pass --features instead")
    parser.add_argument(
        "--features",
        metavar="FILE.npz",
        help="precomputed embeddings, as the arrays `vectors` and `paths`; replaces --weights",
    )
    parser.add_argument(
        "--dataset",
        dest="datasets",
        nargs="+",
        action="extend",
        default=[],
        metavar="DATASET",
        help="dataset names, directories or CSV files (default: the test sets in the model's config)",
    )
    parser.add_argument("--output", metavar="DIR", help="write results.json, queries.csv and report.html here")
    add_json_argument(parser)
    add_overrides_argument(parser, "config overrides, such as TEST.RERANK.ENABLED True")


def execute_command(args: Namespace) -> None:
    if (args.weights is None) == (args.features is None):
        raise InvalidArgumentError("Pass either --weights or --features.")
    with pause_garbage_collection():
        from v2e.evaluation.api import evaluate

    datasets, trailing_overrides = split_trailing_overrides(args.datasets)
    results = evaluate(
        args.weights,
        features=args.features,
        datasets=datasets,
        output=args.output,
        overrides=[*trailing_overrides, *args.overrides],
        device=args.device,
        config_file=args.config_file,
    )
    if args.json:
        print(json.dumps(results))
