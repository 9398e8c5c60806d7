"""A stack from another package: Python's own HTTP server."""

from servemark.plugins import PORTABLE, RUN_HANDLER, Bundle, Stack, with_handler


def _bundle(site):
    return with_handler(site, Bundle(RUN_HANDLER, settings={"workers are": "threads"}), __file__)


STACK = Stack("plain", PORTABLE, ("oip-json",), ("http",), _bundle)
