"""Each request goes out with its own method, path and headers."""

import pytest
from support import h2_server, http_server
from support.http_server import reply

from servemark.core.errors import InputError
from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.load import Load


def test_a_mix_of_routes_shares_one_http_connection():
    async def handler(request, writer):
        return reply().removesuffix(b'{"ok": true}' * (request.method == "HEAD"))

    requests = [
        Request(b"{}", (("X-Kind", "a"),), path="/predict"),
        Request(b"", method="HEAD"),
        Request(b"", (("Host", "other.test"),), method="GET", path="/items/a b?page=2"),
    ]
    with http_server.serve(handler) as server:
        [seen] = send(Job([parse_url(f"{server.url}/v1/?key=k")], requests, Load(1, requests=6)))
    own = f"127.0.0.1:{server.port}"
    assert [
        (r.method, r.path, r.headers.get("x-kind"), r.headers["host"]) for r in server.requests
    ] == 2 * [
        ("POST", "/v1/predict?key=k", "a", own),
        ("HEAD", "/v1/?key=k", None, own),
        ("GET", "/v1/items/a%20b?page=2&key=k", None, "other.test"),
    ]
    assert (seen.ok, seen.url, server.connections) == (6, f"{server.url}/v1/", 1)


@pytest.mark.parametrize("methods", ["A", "AB"])
def test_a_mix_of_grpc_methods_shares_one_connection(methods):
    requests = [Request(b"", (("x-kind", name),), path=f"/a.S/{name}") for name in methods]
    with h2_server.serve() as server:
        [seen] = send(Job([parse_url(server.url)], requests, Load(1, requests=3 * len(methods))))
    sent = [(request.path, request.headers["x-kind"]) for request in server.requests]
    assert sent == 3 * [(f"/a.S/{name}", name) for name in methods]
    assert seen.ok == len(sent)
    assert seen.url == server.url + ("/a.S/A" if methods == "A" else "/")


def test_a_method_cannot_smuggle_a_second_line():
    requests = [Request(b""), Request(b"", method="GET /\r\n")]
    with pytest.raises(InputError, match="not an HTTP method"):
        send(Job([parse_url("http://127.0.0.1:1")], requests, Load(1, requests=1)))
