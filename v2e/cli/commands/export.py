"""Export a checkpoint or a pretrained model to ONNX, and verify its embeddings against PyTorch's."""

import logging
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_plugin_argument, add_upstream_config_argument

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--weights", required=True, metavar="MODEL", help="a model name from `v2e models`, or a checkpoint"
    )
    add_upstream_config_argument(parser)
    add_plugin_argument(parser)
    parser.add_argument("--output", required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--int8", action="store_true", help="quantize to int8, for a smaller and faster model")
    parser.add_argument(
        "--images", metavar="DIR", help="sample crops; required for --int8 with a convolutional network"
    )
    parser.add_argument(
        "--for", dest="tracker", choices=("ultralytics", "boxmot"), help="export as a re-ID model for this tracker"
    )


def execute_command(args: Namespace) -> None:
    from v2e.inference.export import export_onnx

    min_similarity = export_onnx(args.weights, args.output, args.int8, args.images, args.config_file, args.tracker)
    logger.info(f"Wrote {args.output}. Lowest cosine similarity to PyTorch's embeddings: {min_similarity:.6f}")
