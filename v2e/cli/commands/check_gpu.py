"""Check in a few minutes that training is correct on this GPU, and print its speed. Downloads nothing."""

from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_overrides_argument, add_plugin_argument, parse_positive_int


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--steps",
        type=parse_positive_int,
        default=25,
        metavar="N",
        help="the number of training steps to compare, and to time (default: %(default)s)",
    )
    add_plugin_argument(parser)
    add_overrides_argument(parser, "config overrides, such as MODEL.DEVICE cuda:1")


def execute_command(args: Namespace) -> int:
    from v2e.experiments.gpu_check import check_gpu

    failure_count = 0
    for finding in check_gpu(args.overrides, args.steps):
        print(finding, flush=True)
        failure_count += finding.passed is False
    return 1 if failure_count else 0
