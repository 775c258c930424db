"""Create a searchable gallery from videos and images, or update one."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields

from v2e.cli.arguments import add_batch_size_argument, add_model_arguments, load_model
from v2e.cli.output import log_cameras, log_update_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="videos, images, directories of either, MOT sequences, CSV files or other galleries",
    )
    parser.add_argument(
        "--output", required=True, metavar="GALLERY", help="an existing gallery, or a new or empty directory"
    )
    parser.add_argument("--camera", metavar="NAME", help="the sources' camera name, unless a CSV file gives one")
    parser.add_argument("--start", metavar="TIME", help="the sources' start time, such as '2026-05-31 14:30'")
    parser.add_argument(
        "--tracks",
        metavar="PATH",
        help="use existing tracks instead of the detector: a MOT file, or a directory with NAME.txt for each video",
    )
    parser.add_argument("--detector", metavar="NAME", help="the hub name or directory of a transformers detector")
    parser.add_argument(
        "--fps", type=float, metavar="RATE", help="read each directory of images as a video with this frame rate"
    )
    parser.add_argument("--cluster", metavar="ADDRESS", help="scan the videos on the workers of this Dask scheduler")
    parser.add_argument(
        "--restore", action="store_true", help="add again the sightings of these sources that `v2e remove` erased"
    )
    parser.add_argument(
        "--adapt",
        action=BooleanOptionalAction,
        help="fit the camera adaptation (default: the gallery's last setting; on for a new gallery)",
    )
    add_batch_size_argument(parser)
    add_model_arguments(parser, "the gallery's model; the default model for a new gallery")


def execute_command(args: Namespace) -> None:
    from v2e.gallery.gallery import Gallery
    from v2e.gallery.ingest.pipeline import update_gallery
    from v2e.gallery.options import IndexOptions

    model = load_model(args) if args.weights else None
    options = {field.name: getattr(args, field.name) for field in fields(IndexOptions) if field.name != "progress"}
    report = update_gallery(args.output, args.sources, model, IndexOptions(progress=True, **options))
    log_cameras(Gallery.open(args.output).list_cameras(), args.output)
    log_update_report(report, args.output)
