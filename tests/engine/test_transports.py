"""HTTP/2 for REST, compression, and connections that either side ends."""

import gzip
import json
import zlib

import grpc
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route
from support import asgi_server, grpc_server, h2_server, http_server
from support.http_server import reply

import servemark

GZIP = {"Accept-Encoding": "gzip"}


async def echo(request):
    size, version = len(await request.body()), request.scope["http_version"]
    return JSONResponse({"version": version, "method": request.method, "size": size})


async def busy(request):
    return PlainTextResponse("the queue is long", 503)


async def events(request):
    return StreamingResponse(iter(["data: a\n\n", "data: b\n\n"]), media_type="text/event-stream")


APP = Starlette(
    routes=[Route(f"/{it.__name__}", it, methods=["GET", "POST"]) for it in (echo, busy, events)],
    middleware=[Middleware(GZipMiddleware, minimum_size=1)],
)


@pytest.fixture(scope="module")
def url():
    with asgi_server.serve(APP) as port:
        yield f"http://127.0.0.1:{port}"


def expecting(folder, value):
    (folder / "reply.json").write_text(json.dumps(value))
    return folder / "reply.json"


@pytest.mark.parametrize("size", [0, 10, 300_000])
@pytest.mark.parametrize(
    "headers", [{}, GZIP | {"Connection": "keep-alive"}], ids=["plain", "gzip"]
)
def test_rest_goes_over_http2(size, headers, url, tmp_path):
    right = {"version": "2", "method": "POST" if size else "GET", "size": size}
    options = {"body": b"x" * size or None, "expect": expecting(tmp_path, right)}
    found = servemark.load(
        f"{url}/echo", http2=True, concurrency=8, requests=24, headers=headers, **options
    )
    assert (found["verified"], found["connections"], found["in_flight"]["peak"]) == (24, 4, 8)


def test_http2_is_agreed_inside_tls(pki, tmp_path):
    pki.server.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "server.pem")
    right = expecting(tmp_path, {"version": "2", "method": "GET", "size": 0})
    with asgi_server.serve(APP, certfile=str(both), keyfile=str(both)) as port:
        found = servemark.load(
            f"https://127.0.0.1:{port}/echo", http2=True, requests=9, cacert=pki.ca, expect=right
        )
    assert found["verified"] == 9


def test_a_server_without_http2_is_named():
    async def refuse(request, writer):
        return reply(status=400)

    with http_server.serve(refuse) as server, pytest.raises(servemark.ServemarkError) as refusal:
        servemark.load(server.url, http2=True, requests=1)
    assert "not HTTP/2" in str(refusal.value)


@pytest.mark.parametrize("http2", [False, True])
def test_a_compressed_error_is_read_and_a_stream_is_noticed(http2, url):
    [failure] = servemark.load(f"{url}/busy", http2=http2, requests=3, headers=GZIP)["failures"]
    assert (failure["class"], failure["message"]) == ("rejected", "the queue is long")
    assert "streamed-replies" in servemark.load(f"{url}/events", http2=http2, requests=3)["flags"]
    timed = servemark.load(f"{url}/events", http2=http2, requests=3, stream=True)
    assert (timed["stream"]["chunks"], "streamed-replies" in timed["flags"]) == (6, False)


@pytest.mark.parametrize(
    ("coding", "body", "fault"),
    [
        ("gzip", gzip.compress(b'{"a": ') + gzip.compress(b"1}"), None),
        ("deflate", zlib.compress(b'{"a": 1}'), None),
        ("gzip", gzip.compress(b'{"a": 2}'), "reply.a is 2"),
        ("gzip", gzip.compress(b'{"a": 1}')[:-3], "cut short"),
        ("gzip", gzip.compress(b" " * 50_000_000 + b'{"a": 1}'), "differs"),
        ("br", b"\x0b\x03", "neither gzip nor deflate"),
    ],
    ids=["members", "zlib", "wrong", "cut", "bomb", "brotli"],
)
def test_a_reply_is_judged_after_decoding(coding, body, fault, tmp_path):
    async def packed(request, writer):
        return reply(body, headers=f"content-encoding: {coding}\r\n")

    with http_server.serve(packed) as server:
        found = servemark.load(server.url, requests=5, expect=expecting(tmp_path, {"a": 1}))
    assert (found["verified"], found["wrong"]) == ((0, 5) if fault else (5, 0))
    assert (fault or "") in (found["wrong_example"] or "")


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_grpc_server_may_compress(compression, tmp_path):
    (tmp_path / "reply").write_bytes(message := b"abc" * 5000)
    options = [("grpc.default_compression_algorithm", compression.value)]
    with grpc_server.serve(options=options) as address:
        found = servemark.load(
            f"grpc://{address}/a.B/C", body=message, requests=20, expect=tmp_path / "reply"
        )
    assert found["verified"] == 20
    assert compression != grpc.Compression.Gzip or found["bytes_per_request"]["in"] < 1000


def test_a_request_that_asks_for_the_close_is_not_followed_by_another():
    async def silently(request, writer):
        writer.write(reply())

    with http_server.serve(silently) as server:
        found = servemark.load(
            server.url, headers={"Connection": "close"}, concurrency=4, requests=200
        )
    assert (found["ok"], found["retries"], len(server.requests)) == (200, 0, 200)


def test_calls_that_a_server_never_took_are_sent_until_it_does():
    with h2_server.serve(calls_per_connection=5) as server:
        found = servemark.load(
            f"{server.url}/a.B/C", body=b"x", concurrency=200, connections=1, requests=360
        )
    assert (found["ok"], len(server.requests)) == (360, 360)
