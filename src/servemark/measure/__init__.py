"""One trial: a workload, sent to a server under a load, and judged. The engine's only caller.

These names are all that the parts above know of the engine.
"""

from servemark.engine.cluster import ClusterError, generator
from servemark.engine.job import UnreachableError
from servemark.engine.redaction import printable
from servemark.engine.run import Generate, Live, Watcher
from servemark.engine.single import call

__all__ = [
    "ClusterError",
    "Generate",
    "Live",
    "UnreachableError",
    "Watcher",
    "call",
    "generator",
    "printable",
]
