"""Benchmark search by description on VIPeR, PRID, Market-1501's attributes, or natural sentences (pedes)."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_json_argument, add_model_arguments, add_overrides_argument, parse_positive_int
from v2e.cli.operations import run_attribute_benchmark, run_pedes_benchmark


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "benchmark",
        type=str.lower,
        choices=("viper", "prid", "market", "pedes"),
        metavar="BENCHMARK",
        help="%(choices)s",
    )
    add_model_arguments(parser, "train the bundled attribute model; for pedes, the default model")
    parser.add_argument(
        "--table",
        type=int,
        choices=(3, 5),
        help="the attribute paper's Table III (the default), or Table V: expert against non-expert descriptions",
    )
    parser.add_argument(
        "--answers", metavar="ANSWERS.csv", help="run Table V with real answers instead of simulated ones"
    )
    parser.add_argument(
        "--distinct", metavar="study.json", help="run Table V with the distinct classes from `v2e study`"
    )
    parser.add_argument(
        "--splits",
        type=parse_positive_int,
        default=10,
        metavar="N",
        help="for viper and prid: the number of random train/test splits (default: %(default)s)",
    )
    parser.add_argument(
        "--people",
        dest="split",
        choices=("test", "train"),
        default="test",
        help="for pedes: the split whose descriptions are the queries (default: %(default)s)",
    )
    add_json_argument(parser)
    add_overrides_argument(parser, "without --weights: config overrides for training the bundled attribute model")


def execute_command(args: Namespace) -> None:
    if args.benchmark == "pedes":
        from v2e.experiments.attribute_search.pedes import format_pedes_result

        result = run_pedes_benchmark(args)
        print(json.dumps(result) if args.json else format_pedes_result(result))
    else:
        results = run_attribute_benchmark(args)

        from v2e.experiments.attribute_search.summary import format_results_table, summarize_results

        print(json.dumps(summarize_results(results)) if args.json else format_results_table(results, args.benchmark))
