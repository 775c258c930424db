"""Search a gallery by image, by sighting, by text description, or by a combination of them."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import (
    add_gallery_argument,
    add_model_arguments,
    add_output_format_arguments,
    open_gallery,
    parse_positive_int,
)
from v2e.cli.operations import search_gallery
from v2e.cli.output import format_vocabulary
from v2e.errors import InvalidArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    query = parser.add_argument_group("query")
    query.add_argument(
        "--image",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="one or more images of one person, or a directory in which each image is a separate query",
    )
    for flag, subject in (("--like", "the person"), ("--unlike", "other people")):
        query.add_argument(
            flag,
            nargs="+",
            action="extend",
            default=[],
            type=parse_positive_int,
            metavar="ID",
            help=f"the IDs of sightings of {subject}",
        )
    query.add_argument(
        "--describe",
        dest="description",
        action="append",
        metavar="TEXT",
        help='a description, such as "a woman in a red jacket"; repeatable',
    )
    query.add_argument(
        "--vocabulary", action="store_true", help="list the attributes that --describe can use, and exit"
    )
    parser.add_argument("--camera", action="append", metavar="NAME", help="only this camera's sightings; repeatable")
    parser.add_argument("--since", metavar="TIME", help="only sightings from TIME on, such as '2026-05-31 14:30'")
    parser.add_argument("--until", metavar="TIME", help="only sightings up to TIME; a date includes the whole day")
    parser.add_argument(
        "--top", type=parse_positive_int, default=10, metavar="N", help="hits per query (default: %(default)s)"
    )
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking to the top 500")
    parser.add_argument(
        "--exact", action="store_true", help="scan all embeddings, bypassing a large gallery's IVF index"
    )
    add_output_format_arguments(parser)
    add_model_arguments(parser, "the gallery's model")


def execute_command(args: Namespace) -> None:
    from v2e.gallery.results import write_results_page

    if not (args.image or args.like or args.description or args.vocabulary):
        raise InvalidArgumentError("No query was given. Pass --image, --like or --describe.")
    gallery = open_gallery(args)
    if args.vocabulary:
        print(json.dumps(gallery.vocabulary) if args.json else format_vocabulary(gallery.vocabulary))
        return
    results = search_gallery(gallery, args)
    if args.html:
        write_results_page(args.html, results)
    print(json.dumps([result.to_dict() for result in results]) if args.json else "\n".join(map(str, results)))
