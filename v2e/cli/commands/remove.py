"""Permanently erase sightings from a gallery."""

import logging
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_gallery_argument, parse_positive_int
from v2e.utils.plurals import format_count

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    selection = parser.add_mutually_exclusive_group(required=True)
    selection.add_argument(
        "--id",
        dest="ids",
        nargs="+",
        action="extend",
        type=parse_positive_int,
        metavar="ID",
        help="the sightings with these IDs, which `v2e search` prints",
    )
    selection.add_argument("--source", metavar="PATH", help="all sightings from this source, or below this directory")
    selection.add_argument("--before", metavar="TIME", help="all sightings that ended before TIME, such as 2026-05-31")
    selection.add_argument(
        "--missing", action="store_true", help="all sightings whose files are gone, unless their disk seems unmounted"
    )
    parser.add_argument("--dry-run", action="store_true", help="count the sightings, and change nothing")
    parser.add_argument(
        "--include-estimated",
        action="store_true",
        help="with --before, also erase sightings whose time is only the file's modification time",
    )


def execute_command(args: Namespace) -> None:
    from v2e.gallery.gallery import Gallery

    gallery = Gallery.open(args.gallery)
    removed_count = gallery.remove(
        args.ids,
        source=args.source,
        before=args.before,
        missing=args.missing,
        dry_run=args.dry_run,
        include_estimated=args.include_estimated,
    )
    count_text = format_count(removed_count, "sighting")
    if args.dry_run:
        logger.info(f"Would remove {count_text} from {args.gallery}, which has {len(gallery):,}. Nothing was changed.")
    else:
        logger.info(f"Removed {count_text} from {args.gallery}, which now has {len(gallery):,}.")
