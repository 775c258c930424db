"""Starts the server on the loopback address."""

import logging
import secrets
import socket
from collections.abc import Callable
from typing import Any

from PIL import Image

from v2e.errors import InvalidArgumentError, V2EError
from v2e.gallery.gallery import Gallery
from v2e.utils.optional_imports import import_optional

logger = logging.getLogger(__name__)
LOOPBACK_ADDRESS = "127.0.0.1"


def run_server(gallery: Gallery, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve `gallery` until interrupted. `on_ready` is called with the URL after the warm-up."""
    server, listener, url = create_server(gallery, port)
    with listener:
        warm_up_gallery(gallery)
        on_ready(url)
        server.run([listener])


def create_server(gallery: Gallery, port: int = 0) -> tuple[Any, socket.socket, str]:
    """Return a uvicorn server that is not yet running, its listening socket, and its URL with a new access token."""
    uvicorn = import_optional("uvicorn")
    import_optional("starlette")
    import_optional("pydantic")
    from v2e.server.routes import create_app

    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise InvalidArgumentError(f"Cannot listen on port {port} ({error}). Pass another `port`.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each small response is delayed by 40 ms
    access_token = secrets.token_urlsafe(24)
    # An access log would contain the access token.
    options = {"access_log": False, "log_level": "warning", "proxy_headers": False, "server_header": False}
    config = uvicorn.Config(
        create_app(gallery, access_token), lifespan="off", ws="none", timeout_graceful_shutdown=3, **options
    )
    return uvicorn.Server(config), listener, f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{access_token}/"


def warm_up_gallery(gallery: Gallery) -> None:
    """Load the models and the embeddings, so that the first request is fast."""
    gallery.search(Image.new("RGB", (64, 128), "gray"))
    if gallery.supports_text:
        try:
            gallery.describe("a person in a grey coat")
        except V2EError as error:
            logger.warning(f"Search by description is unavailable. {error}")
