"""Aerial-ground person re-identification with explanations.

Importing this package makes `fastreid` importable. The public names are imported on first use, so that `import v2e`
loads neither torch nor NumPy.
"""

from typing import TYPE_CHECKING

from v2e.compat.import_hooks import install_import_hooks
from v2e.errors import V2EError
from v2e.utils.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from v2e.engine.trainer import Trainer
    from v2e.gallery.gallery import Gallery
    from v2e.gallery.results import SearchResult
    from v2e.gallery.sighting import Hit, Sighting
    from v2e.inference.comparison import Comparison
    from v2e.inference.factory import load
    from v2e.inference.model import Model
    from v2e.plugins import load_plugin
    from v2e.registration import add_v2e_config

install_import_hooks()

__version__ = "0.4.0"
__all__ = [
    "Comparison",
    "Gallery",
    "Hit",
    "Model",
    "SearchResult",
    "Sighting",
    "Trainer",
    "V2EError",
    "add_v2e_config",
    "load",
    "load_plugin",
]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "Comparison": "inference.comparison",
        "Gallery": "gallery.gallery",
        "Hit": "gallery.sighting",
        "Model": "inference.model",
        "SearchResult": "gallery.results",
        "Sighting": "gallery.sighting",
        "Trainer": "engine.trainer",
        "add_v2e_config": "registration",
        "load": "inference.factory",
        "load_plugin": "plugins",
    },
)
