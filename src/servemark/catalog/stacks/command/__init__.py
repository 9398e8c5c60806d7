"""The user's own server, as a command. It may read anything, so it and its model stay in place."""

import re
from pathlib import Path

from servemark.catalog.recipe import Site, Stack
from servemark.hosting.bundle import HOST, ORIGIN, PYTHON, Bundle, port

_MODEL = "${SERVEMARK_MODEL}"


def _bundle(site: Site) -> Bundle:
    workers = str(site.deployment.workers)
    ours = {
        "host": HOST,
        "port": port("any"),
        "model": _MODEL,
        "python": PYTHON,
        "workers": workers,
    }
    theirs = re.compile(rf"\{{({'|'.join(ours)})\}}")
    command = (theirs.sub(lambda found: ours[found[1]], word) for word in site.deployment.command)
    return Bundle(tuple(command), cwd=ORIGIN, outside={ORIGIN: Path.cwd(), _MODEL: site.artifact})


STACK = Stack("command", (), (), ("any",), _bundle, rank=200)
