"""Servemark: deploy one model on several serving stacks, load them, and compare.

The names below, `servemark.kmeans.KMeans` and `servemark.plugins` are public. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from servemark.core import tracking
from servemark.core.errors import InputError, ServemarkError

if TYPE_CHECKING:
    from servemark.api import Results, ab, export, load, open_results, run, tune

__all__ = [
    "InputError",
    "Results",
    "ServemarkError",
    "ab",
    "export",
    "load",
    "open_results",
    "run",
    "tune",
]

tracking.turn_off()


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line and the servers start quickly.
    if name in __all__:
        return getattr(import_module("servemark.api"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("servemark")
    if name == "kmeans":
        return import_module("servemark.kmeans")
    raise AttributeError(f"module 'servemark' has no attribute {name!r}")
