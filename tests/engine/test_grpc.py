"""Our HTTP/2 client against two independent servers: gRPC's C-core and the `h2` library."""

import time

import grpc
import pytest
from h2.settings import SettingCodes
from support import grpc_server, h2_server, http_server

import servemark

TENSOR = bytes(range(256)) * (3 * 640 * 640 * 4 // 256)


def load(server, tmp_path, body=b"\x08\x07", **options):
    (tmp_path / "echo").write_bytes(body)
    url = f"grpc://{server}" if isinstance(server, str) else server.url
    return servemark.load(f"{url}/a.B/C", body=body, expect=tmp_path / "echo", **options)


def test_1024_tiny_replies_at_once_on_one_connection(tmp_path):
    with h2_server.serve(gather=1024) as server:
        summary = load(server, tmp_path, concurrency=1024, connections=1, requests=2048)
    assert (summary["verified"], summary["failed"], server.connections) == (2048, {}, 1)


def test_thousands_of_timeouts_with_late_replies_never_cost_the_connection(tmp_path):
    with h2_server.serve(delay=0.8) as server:
        summary = load(
            server, tmp_path, concurrency=1000, connections=1, requests=3000, timeout=0.4
        )
    assert (summary["failed"], summary["reconnects"], server.connections) == (
        {"timeout": 3000},
        0,
        1,
    )


def test_c_core_timeouts_are_all_one_class(tmp_path):
    with grpc_server.serve(lambda body, context: time.sleep(0.3) or body, workers=200) as address:
        summary = load(address, tmp_path, concurrency=100, connections=1, requests=200, timeout=0.1)
    assert (summary["failed"], summary["reconnects"]) == ({"timeout": 200}, 0)


def test_a_stream_limit_is_respected_and_the_real_concurrency_shown(tmp_path):
    with h2_server.serve(0.05, {SettingCodes.MAX_CONCURRENT_STREAMS: 4}) as server:
        summary = load(server, tmp_path, concurrency=64, connections=2, requests=80)
    assert (summary["verified"], server.peak, summary["in_flight"]["peak"]) == (80, 4, 8)
    assert summary["latency_ms"]["p50"] < 300, "no call waits in a hidden queue of ours"
    assert "limited-concurrency" in summary["flags"]


def test_goaway_loses_no_call_and_runs_none_twice(tmp_path):
    with h2_server.serve(0.005, calls_per_connection=25) as server:
        summary = load(server, tmp_path, concurrency=16, connections=2, requests=500)
    assert (summary["verified"], summary["failed"], len(server.requests)) == (500, {}, 500)
    assert summary["reconnects"] >= 18
    assert summary["retries"] > 0


def test_c_core_recycling_its_connections_causes_no_errors(tmp_path):
    with grpc_server.serve(options=[("grpc.max_connection_age_ms", 200)]) as address:
        summary = load(address, tmp_path, concurrency=8, connections=2, duration=1.5)
    assert (summary["failed"], summary["verified"]) == ({}, summary["sent"])
    assert summary["reconnects"] >= 2


@pytest.mark.parametrize(
    "settings",
    [{SettingCodes.HEADER_TABLE_SIZE: 0}, {SettingCodes.INITIAL_WINDOW_SIZE: 100}, {}],
    ids=["no-header-table", "tiny-window", "defaults"],
)
@pytest.mark.parametrize("header_bytes", [5, 30_000])
def test_the_servers_settings_are_honoured(settings, header_bytes, tmp_path):
    headers = {"X-Token": "t" * header_bytes}
    with h2_server.serve(settings=settings) as server:
        summary = load(server, tmp_path, b"m" * 3000, concurrency=30, requests=90, headers=headers)
    assert summary["verified"] == 90
    assert {request.headers["x-token"] for request in server.requests} == {"t" * header_bytes}
    assert server.requests[-1].headers["grpc-timeout"] == "20000m"


def test_a_large_tensor_goes_each_way_or_the_message_says_whose_limit(tmp_path):
    with grpc_server.serve(options=[("grpc.max_receive_message_length", -1)]) as address:
        assert (
            load(address, tmp_path, TENSOR, concurrency=6, connections=2, requests=12)["verified"]
            == 12
        )
    with grpc_server.serve() as address:
        summary = load(address, tmp_path, TENSOR, concurrency=2, requests=4)
    assert summary["failed"] == {"too-large": 4}
    assert "the server's own size limit" in summary["failures"][0]["message"]


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        ("INVALID_ARGUMENT", "bad-request"),
        ("UNAVAILABLE", "rejected"),
        ("RESOURCE_EXHAUSTED", "rejected"),
        ("UNAUTHENTICATED", "denied"),
        ("INTERNAL", "server-error"),
    ],
)
def test_a_status_gets_its_class_and_message(status, kind, tmp_path):
    with grpc_server.serve(
        lambda _, context: context.abort(grpc.StatusCode[status], "100% naïve")
    ) as at:
        summary = load(at, tmp_path, concurrency=2, requests=10)
    expected = {"class": kind, "code": f"gRPC {status}", "count": 10, "message": "100% naïve"}
    assert summary["failures"] == [expected]


def test_http_200_without_a_grpc_status_is_not_success(tmp_path):
    with h2_server.serve(trailers=[("x-note", "none")]) as server:
        assert load(server, tmp_path, concurrency=1, requests=3)["failed"] == {"protocol": 3}


def test_an_http_1_server_is_named_as_the_cause():
    async def old(reader, writer):
        await reader.read(100)
        writer.write(http_server.reply(b"", 400))

    with (
        http_server.listening(old, http_server.Server(scheme="grpc")) as server,
        pytest.raises(servemark.ServemarkError, match=r"not HTTP/2.*HTTP/1\.1 400"),
    ):
        servemark.load(f"{server.url}/a.B/C", requests=1)


def test_mutual_tls(pki):
    pair = (pki.server.private_key_pem.bytes(), pki.server.cert_chain_pems[0].bytes())
    credentials = grpc.ssl_server_credentials([pair], pki.ca.read_bytes(), require_client_auth=True)
    with grpc_server.serve(credentials=credentials) as address:
        url, options = f"grpcs://{address}/a.B/C", {"requests": 20, "cacert": pki.ca}
        assert (
            servemark.load(url, body=b"m" * 300_000, cert=pki.cert, key=pki.key, **options)["ok"]
            == 20
        )
        with pytest.raises(servemark.ServemarkError, match="cannot connect"):
            servemark.load(url, **options)
