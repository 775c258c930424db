"""List the pretrained models for --weights, and the default detector."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_json_argument
from v2e.cli.operations import list_pretrained_models
from v2e.cli.output import format_model_list


def add_arguments(parser: ArgumentParser) -> None:
    add_json_argument(parser)


def execute_command(args: Namespace) -> None:
    rows = list_pretrained_models()
    print(json.dumps(rows) if args.json else format_model_list(rows))
