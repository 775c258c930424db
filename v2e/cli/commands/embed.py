"""Write the embeddings of images to an .npz file."""

import logging
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_batch_size_argument, add_label_arguments, add_model_arguments
from v2e.cli.operations import write_embedding_file

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files, or directories to scan recursively")
    add_batch_size_argument(parser)
    add_model_arguments(parser, "the default model")
    add_label_arguments(parser)
    parser.add_argument(
        "--output", required=True, metavar="FILE.npz", help="the file to write, with the arrays `vectors` and `paths`"
    )


def execute_command(args: Namespace) -> None:
    image_count, embedding_dim = write_embedding_file(args)
    logger.info(f"Wrote {image_count:,} embeddings of {embedding_dim} dimensions to {args.output}")
