"""Decide whether two images show the same person. A three-stream model also explains their distance by attribute."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import (
    add_label_arguments,
    add_model_arguments,
    add_output_format_arguments,
    load_model,
    open_gallery,
)
from v2e.errors import InvalidArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("first", metavar="IMAGE_A", help="a crop of one person")
    parser.add_argument("second", metavar="IMAGE_B", help="the crop to compare it with")
    parser.add_argument("--gallery", help="use this gallery's model, camera adaptation and match threshold")
    add_model_arguments(parser, "the model of --gallery, or else the default model")
    add_label_arguments(parser)
    add_output_format_arguments(parser)


def execute_command(args: Namespace) -> None:
    if args.gallery and (args.cameras or args.views):
        raise InvalidArgumentError(
            "--cameras and --views cannot be combined with --gallery, whose model reads only images."
        )
    if args.gallery:
        comparison = open_gallery(args).compare(args.first, args.second)
    else:
        comparison = load_model(args).compare(args.first, args.second, cameras=args.cameras, views=args.views)
    if args.html:
        comparison.write_html(args.html)
    print(json.dumps(comparison.to_dict()) if args.json else comparison)
