import json

import pytest
from support import ghz_server

from servemark.ghz.command import main


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    with ghz_server.shop(tmp_path_factory.mktemp("shop")) as recorder:
        yield recorder


@pytest.fixture
def send(shop, capsys):
    """Returns the report, and the calls that reached the server."""

    def run(method, flags, data=None, *more, form="json"):
        shop.take()
        given = [] if data is None else ["-d", data if isinstance(data, str) else json.dumps(data)]
        line = [*shop.target, "--call", f"shop.Till/{method}", *flags.split(), *given, *more]
        assert main([*map(str, line), "-O", form]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if form == "json" else text, shop.take()

    return run
