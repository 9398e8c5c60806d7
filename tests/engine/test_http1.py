"""HTTP/1.1 framing, connection reuse and faults."""

import asyncio
import itertools
import ssl
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import http_server
from support.http_server import after, reply

import servemark
from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.engine.single import call
from servemark.records.load import Load

TENSOR = bytes(range(256)) * (3 * 640 * 640 * 4 // 256)


def answering(content, close=False):
    async def handler(request, writer):
        if close:
            writer.write(content)
        return None if close else content

    return handler


def test_any_framing_split_anywhere_gives_the_same_body():
    pieces = []

    async def dribble(request, writer):
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.001)
        return None if b"HTTP/1.0" in b"".join(pieces)[:40] else b""

    with http_server.serve(dribble) as server:

        @given(
            st.lists(st.binary(min_size=1, max_size=40), max_size=4), st.integers(0, 2), st.data()
        )
        def check(chunks, framing, data):
            body = b"".join(chunks)
            chunked = b"".join(b"%x;note=1\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
            wire = [
                b"HTTP/1.1 100 Continue\r\n\r\n" + reply(body),
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n"
                + chunked
                + b"0\r\nx: y\r\n\r\n",
                b"HTTP/1.0 200 OK\r\n\r\n" + body,
            ][framing]
            cuts = sorted(
                data.draw(st.sets(st.integers(0, len(wire)), max_size=6)) | {0, len(wire)}
            )
            pieces[:] = [wire[a:b] for a, b in itertools.pairwise(cuts)]
            assert call(parse_url(server.url), Request(b""), 5) == body

        check()


@pytest.mark.parametrize(
    ("method", "head"),
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n"),
        ("GET", b"HTTP/1.1 204 None\r\n\r\n"),
    ],
)
def test_replies_without_a_body_keep_the_connection(method, head):
    with http_server.serve(answering(head)) as server:
        summary = servemark.load(server.url, method=method, concurrency=2, requests=20)
    assert (summary["ok"], server.connections) == (20, 2)


@pytest.mark.parametrize("announced", [True, False])
def test_recycled_connections_cause_no_errors_and_are_counted(announced):
    async def five_each(request, writer):
        if request.nth_on_connection < 5:
            return reply()
        writer.write(reply(headers="Connection: close\r\n" * announced))
        return None

    with http_server.serve(five_each) as server:
        summary = servemark.load(server.url, concurrency=4, requests=200)
    assert (summary["ok"], summary["failed"], len(server.requests)) == (200, {}, 200)
    assert summary["reconnects"] == server.connections - 4 >= 36


def test_a_connection_dropped_in_mid_reply_is_a_failure():
    with http_server.serve(answering(reply(b"0123456789")[:-4], close=True)) as server:
        summary = servemark.load(server.url, concurrency=2, requests=6)
    assert (summary["failed"], summary["retries"]) == ({"disconnected": 6}, 0)


def test_a_server_that_drops_every_connection_is_not_hammered():
    with http_server.serve(answering(b"", close=True)) as server:
        summary = servemark.load(server.url, concurrency=2, duration=1)
    assert summary["ok"] == 0
    assert 2 < server.connections < 40


def test_a_dead_server_means_zero_throughput_without_spinning():
    with http_server.serve(after(0.01)) as server:
        threading.Timer(0.6, server.stop).start()
        summary = servemark.load(server.url, concurrency=4, duration=3)
    assert [second["replies"] for second in summary["per_second"][1:3]] == [0, 0]
    assert summary["throughput_rps"] == pytest.approx(summary["ok"] / 3, rel=0.05)
    assert 4 <= summary["failed"]["connect"] < 100
    assert summary["generator"]["cpu_s"] < 0.5


def test_a_counted_run_gives_up_on_a_dead_server():
    with http_server.serve(after(0.01)) as server:
        threading.Timer(0.3, server.stop).start()
        summary = servemark.load(server.url, concurrency=4, requests=10**9)
    assert summary["sent"] + summary["unsent"] == 10**9
    assert summary["unsent"] > 0


def test_thousands_of_timeouts_are_each_counted_once():
    with http_server.serve(after(30)) as server:
        summary = servemark.load(server.url, concurrency=400, requests=2000, timeout=0.2)
    assert (summary["sent"], summary["failed"]) == (2000, {"timeout": 2000})
    assert summary["latency_ms"]["p50"] is None


@pytest.mark.parametrize("secure", [False, True])
def test_a_large_tensor_goes_each_way(secure, pki, tmp_path):
    async def echo(request, writer):
        return reply(request.body)

    (tmp_path / "tensor").write_bytes(TENSOR)
    with http_server.serve(echo, ssl=pki.context if secure else None) as server:
        options = {
            "body": TENSOR,
            "expect": tmp_path / "tensor",
            "cacert": pki.ca if secure else None,
        }
        summary = servemark.load(server.url, concurrency=3, requests=9, **options)
    assert summary["verified"] == 9
    assert summary["bytes_per_request"]["out"] == pytest.approx(len(TENSOR), rel=0.001)


def test_a_refusal_that_comes_before_the_upload_ends_is_the_result():
    async def refuse_early(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply(b"limit is 1 MB", 413))
        await asyncio.sleep(0.5)

    with http_server.listening(refuse_early, http_server.Server()) as server:
        summary = servemark.load(server.url, body=TENSOR * 4, concurrency=1, requests=3)
    assert summary["failed"] == {"too-large": 3}
    assert "the server's own size limit" in summary["failures"][0]["message"]


@pytest.mark.parametrize(
    ("start", "filler", "pause", "kind", "says"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 65536, 0, "too-large", "servemark's own limit"),
        (b"HTTP/1.1 200 OK\r\nx: ", b"x" * 65536, 0, "too-large", "headers"),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.01, "timeout", "no complete reply"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 1000, 0, "timeout", "no complete reply"),
        (b"SSH-2.0-OpenSSH\x1b[2J\r\n", b"", 1, "protocol", "SSH-2.0-OpenSSH\\x1b"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n", b"", 1, "protocol", "Content-Length"),
    ],
    ids=["flood", "header-flood", "trickle", "interim-flood", "not-http", "bad-length"],
)
def test_a_reply_that_never_ends_or_is_not_http_is_a_bounded_failure(
    start, filler, pause, kind, says
):
    async def endless(request, writer):
        writer.write(start)
        while True:
            writer.write(filler)
            await writer.drain()
            await asyncio.sleep(pause)

    with http_server.serve(endless) as server:
        load = Load(
            1, requests=1, timeout_s=0.5 if kind == "timeout" else 20, max_reply_bytes=1 << 20
        )
        [seen] = send(Job([parse_url(server.url)], [Request(b"")], load))
    [failure] = seen.failures
    assert (failure.kind, failure.count) == (kind, 1)
    assert says in failure.message


def test_ipv6_and_names_with_several_addresses():
    with http_server.serve(host="::1") as six, http_server.serve() as four:
        assert servemark.load(six.url, requests=3)["ok"] == 3
        assert servemark.load(f"http://localhost:{four.port}", requests=3)["ok"] == 3
    assert six.requests[0].headers["host"] == f"[::1]:{six.port}"


def test_tls_needs_trust_in_the_server(pki):
    with http_server.serve(ssl=pki.context) as server:
        with pytest.raises(servemark.ServemarkError, match=r"not accepted.*--cacert"):
            servemark.load(server.url, concurrency=1, requests=1)
        assert servemark.load(server.url, concurrency=2, requests=5, cacert=pki.ca)["ok"] == 5
        assert servemark.load(server.url, concurrency=2, requests=5, insecure=True)["ok"] == 5


def test_a_client_certificate_is_presented(pki):
    pki.context.verify_mode = ssl.CERT_REQUIRED
    with http_server.serve(ssl=pki.context) as server:
        options = {"concurrency": 1, "requests": 2, "cacert": pki.ca}
        assert servemark.load(server.url, cert=pki.cert, key=pki.key, **options)["ok"] == 2
        assert servemark.load(server.url, **options)["ok"] == 0
        with pytest.raises(servemark.InputError, match="not an unencrypted PEM key"):
            servemark.load(server.url, cert=pki.cert, key=pki.ca, **options)


def test_a_server_that_drops_every_second_request_is_flagged():
    async def dropping(request, writer):
        return reply() if request.nth_on_connection == 1 else None

    with http_server.serve(dropping) as server:
        summary = servemark.load(server.url, concurrency=1, requests=20)
    assert (summary["ok"], summary["retries"], len(server.requests)) == (20, 19, 39)
    assert "retried" in summary["flags"]
