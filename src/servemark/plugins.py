"""What another package needs to offer a stack. docs/stacks.md has an example."""

from servemark.catalog.recipe import HANDLER, RUN_HANDLER, Compiler, Site, Stack, with_handler
from servemark.catalog.runtimes import PORTABLE
from servemark.hosting.bundle import FOLDER, HOST, PYTHON, SCRATCH, Bundle, port

__all__ = [
    "FOLDER",
    "HANDLER",
    "HOST",
    "PORTABLE",
    "PYTHON",
    "RUN_HANDLER",
    "SCRATCH",
    "Bundle",
    "Compiler",
    "Site",
    "Stack",
    "port",
    "with_handler",
]
