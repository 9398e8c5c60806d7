"""The user's own server: a command that we start, or an endpoint that is already running."""

import re
from pathlib import Path

from servemark.core.launch import Launch
from servemark.stacks.recipe import Site, Stack


def _launch(site: Site) -> Launch:
    values = {
        "host": site.host,
        "port": site.ports["any"],
        "model": site.artifact,
        "python": site.python,
        "workers": site.deployment.workers,
    }
    placeholder = re.compile(rf"\{{({'|'.join(values)})\}}")
    argv = (placeholder.sub(lambda m: str(values[m[1]]), word) for word in site.deployment.command)
    return Launch(tuple(argv), cwd=Path.cwd())


COMMAND = Stack("command", (), (), ("any",), _launch)
ENDPOINT = Stack("endpoint", (), (), (), None)
