"""Serve a gallery's search page and JSON API, on the loopback address only."""

import logging
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_gallery_argument, add_model_arguments, open_gallery

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    parser.add_argument("--port", type=int, default=0, help="the TCP port (default: any free port)")
    add_model_arguments(parser, "the gallery's model")


def execute_command(args: Namespace) -> None:
    from v2e.server.app import run_server

    run_server(open_gallery(args), args.port, on_ready=_print_url)


def _print_url(url: str) -> None:
    logger.info("Open this URL in a browser. Keep it private: it contains the access token. Ctrl+C stops the server.")
    print(url, flush=True)
