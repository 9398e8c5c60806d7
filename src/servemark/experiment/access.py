"""How to reach an experiment's running endpoints. None of it is stored with the results."""

import os
import re
from dataclasses import replace
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Tls, parse_url
from servemark.experiment.spec import DeploymentSpec
from servemark.generator.plan import checked_headers


def endpoint_of(spec: DeploymentSpec, folder: Path) -> Endpoint:
    """`folder` is the experiment file's, which its paths are relative to."""
    ca, cert, key = (
        (folder / name).absolute() if name else None for name in (spec.cacert, spec.cert, spec.key)
    )
    for file in filter(None, (ca, cert, key)):
        files.check_size(file, limits.CONFIG_BYTES)
    tls = Tls(ca, cert, key, verify=not spec.insecure)
    endpoint = parse_url(spec.url or "", tls)
    if tls != Tls() and not endpoint.tls:
        raise InputError("cacert, cert, key and insecure need an https:// or grpcs:// URL.")
    if (cert is None) != (key is None):
        raise InputError("a client certificate needs both cert and key.")
    headers = tuple((name, _filled(name, value)) for name, value in spec.headers.items())
    checked_headers(headers, endpoint.transport)
    return replace(endpoint, headers=headers)


def _filled(header: str, value: str) -> str:
    """`${NAME}` keeps a token out of a file that is under version control."""

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(f"header {header} uses {match[0]}, which is not set. Export it.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, value)
