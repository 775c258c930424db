"""Process setup for commands: log lines and errors on standard error, and the exit status."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

from v2e.errors import V2EError
from v2e.utils.memory import reuse_freed_memory


class _TqdmHandler(logging.Handler):
    """Writes log lines to standard error, above any progress bar."""

    def __init__(self, format_message: Callable[[str], str]) -> None:
        super().__init__()
        self._format_message = format_message

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self._format_message(record.getMessage()), sys.stderr)


def attach_upstream_log_handlers() -> None:
    """Send v2e's log lines to fast-reid's handlers, if a script has configured only fast-reid's logger."""
    logger = logging.getLogger("v2e")
    upstream_logger = logging.getLogger("fastreid")
    if not logger.hasHandlers() and upstream_logger.handlers:
        logger.setLevel(logging.INFO)
        logger.handlers = list(upstream_logger.handlers)


def run_command(command: Callable[[], int | None], format_message: Callable[[str], str] | None = None) -> int:
    """Run `command` with logging on standard error, and print a `V2EError` or `OSError` without a traceback.

    Args:
        command: returns the exit status, or None for success.
        format_message: transforms each log line and the error message before they are printed.

    Returns:
        The exit status of the process.
    """
    format_message = format_message or str
    logger = logging.getLogger("v2e")
    handler = _TqdmHandler(format_message)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    reuse_freed_memory()
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # `open_rgb` enforces a lower limit
    atexit.register(_skip_final_garbage_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # file names need not be valid Unicode
    try:
        return command() or 0
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (V2EError, OSError) as error:
        print(f"Error: {format_message(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    finally:
        logger.removeHandler(handler)


def _skip_final_garbage_collection() -> None:
    """Save the second that Python takes to collect torch's objects on exit.

    Triton's nanobind would then list its types as leaked on file descriptor 2, so only Python keeps standard error.
    """
    gc.freeze()
    with suppress(OSError, ValueError):  # standard error is closed
        sys.stderr.flush()
        sys.stderr = os.fdopen(os.dup(2), "w", errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
