"""Print a gallery's model, cameras, sources and match threshold."""

import json
import logging
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_gallery_argument, add_json_argument
from v2e.utils.plurals import format_count

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    add_json_argument(parser)
    parser.add_argument("--tracks", metavar="DIR", help="also write each video's tracks as a MOT file in DIR")


def execute_command(args: Namespace) -> None:
    from v2e.gallery.gallery import Gallery

    gallery = Gallery.open(args.gallery)
    if args.tracks:
        mot_paths = gallery.write_tracks(args.tracks)
        logger.info(f"Wrote the tracks of {format_count(len(mot_paths), 'video')} to {args.tracks}")
    summary = gallery.info()
    print(json.dumps(summary.to_dict()) if args.json else summary)
