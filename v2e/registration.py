"""Importing this module registers v2e's datasets, backbones, heads and models with fast-reid."""

import v2e.data.datasets
import v2e.modeling  # noqa: F401
from v2e.config import add_v2e_config

__all__ = ["add_v2e_config"]
