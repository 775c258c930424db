"""Imports the optional dependencies that the package's extras install."""

import sys
from importlib import import_module
from typing import Any, NamedTuple

from v2e.errors import V2EError


class Extra(NamedTuple):
    name: str
    feature: str  # the subject of the error message
    packages: tuple[str, ...]


EXTRAS = (
    Extra("onnx", "ONNX", ("onnx", "onnxruntime", "onnxscript")),
    Extra("video", "Video processing", ("av", "transformers")),
    Extra("serve", "The search page", ("pydantic", "starlette", "uvicorn")),
    Extra("cluster", "A cluster", ("distributed",)),
)
FIRST_PYTHON_WITHOUT_ONNXRUNTIME = (3, 15)  # must match the environment marker in pyproject.toml


class MissingExtraError(V2EError):
    """An optional dependency is not installed."""


def import_optional(module_name: str) -> Any:
    """Import a module of one of `EXTRAS`, or raise `MissingExtraError` with the command that installs it."""
    try:
        return import_module(module_name)
    except ImportError:
        package = module_name.partition(".")[0]
        if package == "onnxruntime" and sys.version_info >= FIRST_PYTHON_WITHOUT_ONNXRUNTIME:
            raise MissingExtraError(
                'Exporting or loading an .onnx model needs onnxruntime, which the "onnx" extra does not install on '
                f"Python {sys.version_info[0]}.{sys.version_info[1]} because it has no build for that version. "
                'Run `pip install ".[onnx]"` in a Python 3.14 environment (`make install` creates one in .venv), '
                "or use the .pth checkpoint or model name instead."
            ) from None
        extra = next(extra for extra in EXTRAS if package in extra.packages)
        raise MissingExtraError(
            f'{extra.feature} needs the "{extra.name}" extra ({module_name} is missing): '
            f"pip install {' '.join(extra.packages)}"
        ) from None
