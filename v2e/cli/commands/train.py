"""Train a model from a config file, and evaluate it."""

from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_overrides_argument, add_plugin_argument
from v2e.errors import InvalidArgumentError
from v2e.utils.memory import pause_garbage_collection


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", required=True, metavar="FILE", help="a config file, or the repository path of a bundled config"
    )
    parser.add_argument("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS, without training")
    parser.add_argument("--resume", action="store_true", help="resume the run in OUTPUT_DIR, if it has a saved state")
    parser.add_argument(
        "--num-gpus", type=int, default=1, metavar="N", help="training processes per machine (default: %(default)s)"
    )
    parser.add_argument(
        "--num-machines", type=int, default=1, metavar="N", help="the number of machines (default: %(default)s)"
    )
    parser.add_argument(
        "--machine-rank", type=int, default=0, metavar="RANK", help="this machine's index (default: %(default)s)"
    )
    parser.add_argument(
        "--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0; required for several machines"
    )
    add_plugin_argument(parser)
    add_overrides_argument(parser, "config overrides, such as OUTPUT_DIR logs/run")


def execute_command(args: Namespace) -> int:
    if args.resume and len(args.overrides) % 2 and any(value.endswith((".pth", "/")) for value in args.overrides):
        raise InvalidArgumentError(
            "--resume takes no path: it resumes the run in OUTPUT_DIR. To start from a checkpoint, set MODEL.WEIGHTS."
        )
    with pause_garbage_collection():
        from v2e.config import load_config

        cfg = load_config(args.config_file, args.overrides)

        from v2e.engine.launch import LaunchOptions, launch_run

    options = LaunchOptions(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    return launch_run(cfg, options, args.eval_only, args.resume, format_message=args.format_message)
