"""The native server as it is deployed: from its bundle alone, under strain, and stopping."""

import contextlib
import json
import random
import signal
import socket
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import grpc
import onnx
import onnxruntime
import psutil
import pytest
from support import cli, graphs
from support.tables import save_graph

from servemark.catalog.stacks import obstacle
from servemark.core.tensors import TensorSpec
from servemark.experiment import provisioning
from servemark.hosting.ports import free_ports
from servemark.measure import prometheus
from servemark.records.planned import Deployment

INFER = "/inference.GRPCInferenceService/ModelInfer"
# It loops as often as its largest `turns`, looks `index` up, and fails unless `size` is 1.
GRAPH = """
g (int64[n] turns, int64[n] index, int64[n] size) => (int64[n] y) {
    most = ReduceMax<keepdims = 0>(turns)
    go = Constant<value = bool {1}>()
    table = Constant<value = int64[2] {10, 20}>()
    found = Gather(table, index)
    shape = ReduceMax(size)
    one = Reshape(most, shape)
    start = Max(found, found, one)
    z = Loop<body = b (int64 i, bool c, int64[n] a) => (bool d, int64[n] e) {
        d = Identity(c)
        e = Abs(a)
    }>(most, go, start)
    y = Min(z, found)
}"""
QUICK = {"turns": 1, "index": 0, "size": 1}
SLOW, ENDLESS = {**QUICK, "turns": 300_000}, {**QUICK, "turns": 10**15}


def write(path):
    model = onnx.load(save_graph(GRAPH, path))
    model.graph.node[3].name = "refuses: index #1 is 'unknown' #3"
    onnx.save(model, path)
    return path


MODEL = graphs.model_of(
    [TensorSpec(name, "int64", (-1,)) for name in QUICK], [TensorSpec("y", "int64", (-1,))], write
)


@dataclass
class Native:
    process: subprocess.Popen
    port: int
    clients: ThreadPoolExecutor

    def ask(self, path, *request):
        return graphs.ask(self.port, path, *request)

    def metric(self, name):
        lines = self.ask("/metrics")[1].splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def later(self, record):
        return self.clients.submit(self.ask, "/predict", record)

    def occupy(self, record):
        calls = self.metric("servemark_model_calls_total")
        reply = self.later(record)
        cli.eventually(lambda: self.metric("servemark_model_calls_total") > calls)
        return reply

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def is_listening(self):
        with contextlib.suppress(ConnectionError), self.connect():
            return True
        return False


def lay_out(folder, model=MODEL, max_batch=0, **limits):
    """A bundle, with nothing of the wheel but its library, and a command that sees no package."""
    deployment = Deployment("it", "tonic", "onnxruntime", max_batch=max_batch)
    made = provisioning.bundle(deployment, provisioning.Artifacts(model, folder / "work"), ())
    [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")
    config = json.loads(made.files["server.json"])
    config["limits"] |= limits
    own = {"server.json": json.dumps(config), f"onnxruntime/capi/{library.name}": library}
    replace(made, files=made.files | own).write(folder / "bundle")
    [port] = free_ports(1)
    env = {"SERVEMARK_HOST": "127.0.0.1", "SERVEMARK_PORT_ANY": str(port)}
    return {"args": [sys.executable, "-S", folder / "bundle/launcher.py"], "env": env}, port


@contextlib.contextmanager
def native(folder, model=MODEL, **settings):
    command, port = lay_out(folder, model, **settings)
    with ThreadPoolExecutor(16) as clients, subprocess.Popen(**command) as process:
        try:
            server = Native(process, port, clients)
            cli.eventually(lambda: process.poll() is not None or server.is_listening())
            yield server
        finally:
            process.kill()


def read_all(client):
    with contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: client.recv(1 << 20), b""))
    return b""


def test_the_bundle_needs_no_package_and_is_small(tmp_path):
    with native(tmp_path) as server:
        assert server.ask("/predict", QUICK) == (200, {"y": [10]})
    files = [it for it in (tmp_path / "bundle").rglob("*") if it.is_file()]
    assert sum(it.stat().st_size for it in files) < 100e6
    assert [it.name for it in files if it.suffix == ".py"] == ["launcher.py"]
    assert (tmp_path / "bundle/requirements.txt").read_text().startswith("onnxruntime==")


def test_what_keeps_it_from_starting_is_said_plainly(tmp_path):
    def complaint():
        done = subprocess.run(**command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stderr

    command, port = lay_out(tmp_path)
    with socket.create_server(("127.0.0.1", port)):
        assert f"cannot listen on 127.0.0.1:{port}" in complaint()
    (tmp_path / "bundle/model/graph.onnx").write_text("no graph")
    assert "cannot load" in complaint()
    next((tmp_path / "bundle/onnxruntime/capi").iterdir()).unlink()
    assert "Install onnxruntime" in complaint()


def test_an_interpreter_without_the_library_is_a_reason_to_skip(tmp_path):
    venv.create(tmp_path)
    ours, bare = (
        obstacle(Deployment("it", "tonic", "onnxruntime", python=str(it)), MODEL.signature)
        for it in (sys.executable, tmp_path / "bin/python")
    )
    assert ours is None and "has no libonnxruntime. Install onnxruntime" in bare


def test_a_busy_server_is_live_and_a_full_one_rejects(tmp_path):
    with native(tmp_path, queue_requests=2, grace_s=0.1) as server:
        server.occupy(ENDLESS)
        waiting = [server.later(QUICK) for _ in range(2)]
        cli.eventually(lambda: server.metric("servemark_queue_requests") == 2)
        assert server.ask("/predict", QUICK) == (503, {"error": "the queue is full, at 2 requests"})
        assert server.ask("/v2/health/live")[0] == server.ask("/v2/health/ready")[0] == 200
        assert not any(it.done() for it in waiting)
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_client_that_gives_up_is_counted(tmp_path):
    sent = json.dumps(QUICK).encode()
    with native(tmp_path) as server:
        server.occupy(ENDLESS)
        with server.connect() as client:
            client.sendall(
                b"POST /predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(sent), sent)
            )
            cli.eventually(lambda: server.metric("servemark_queue_requests"))
        cli.eventually(
            lambda: server.metric('servemark_requests_total{route="predict",code="499"}')
        )


def test_waiting_requests_share_a_call_and_a_bad_one_fails_alone(tmp_path):
    def behind_a_slow_one(records):
        """The replies, once all of them have waited together."""
        for turns in (10**5, 10**6, 10**7):
            slow, replies = server.occupy({**QUICK, "turns": turns}), [*map(server.later, records)]
            met = False
            while not (met or slow.done()):
                met = server.metric("servemark_queue_requests") == len(records)
            results = [it.result() for it in replies]
            if met:
                return results
        pytest.fail("they never met in the queue")

    with native(tmp_path, max_batch=8) as server:
        records = [{**QUICK, "index": index % 2} for index in range(6)]
        assert behind_a_slow_one(records) == [(200, {"y": [y]}) for y in (10, 20) * 3]
        calls, requests = (
            server.metric(f"servemark_model_{it}_total") for it in ("calls", "requests")
        )
        assert requests - calls >= 5
        good, refused, failed = behind_a_slow_one(
            [QUICK, QUICK | {"index": 2}, QUICK | {"size": 2}]
        )
    assert good == (200, {"y": [10]})
    assert refused == (400, {"error": "index #1 is 'unknown'"})
    assert failed[0] == 500 and failed[1]["error"].startswith("the model failed: ")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_closes_the_port_and_finishes_what_was_begun(number, tmp_path):
    sent = json.dumps(QUICK).encode()
    with native(tmp_path, grace_s=600) as server, server.connect() as sending, server.connect():
        sending.sendall(b"POST /predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n{" % len(sent))
        cli.eventually(lambda: server.metric("servemark_queue_bytes"))
        computing = server.occupy(SLOW)
        server.process.send_signal(number)
        cli.eventually(lambda: not server.is_listening())
        sending.sendall(sent[1:])
        assert read_all(sending).endswith(b'{"y":[10]}')
        assert computing.result() == (200, {"y": [10]})
        assert server.process.wait(60) == 0


def test_sizes_have_limits_and_memory_is_given_back(tmp_path):
    with native(tmp_path, message_bytes=100_000, queue_bytes=150_000) as server:
        status, reply = server.ask("/predict", b" " * 20_000_000)
        assert status == 413 and "100000 bytes" in reply["error"]
        with (
            grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel,
            server.connect() as holder,
        ):
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                channel.unary_unary(INFER)(b"\0" * 200_000)
            holder.sendall(
                b"POST /predict HTTP/1.1\r\ncontent-length: 99999\r\n\r\n" + b" " * 90_000
            )
            cli.eventually(lambda: server.metric("servemark_queue_bytes") == 90_000)
            assert server.ask("/predict", b" " * 90_000)[0] == 503
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                channel.unary_unary(INFER)(b"\0" * 90_000)
        cli.eventually(lambda: server.metric("servemark_queue_bytes") == 0)
        status, reply = server.ask("/predict", b'{"a":' * 101)
        assert status == 400 and "nested over 100" in reply["error"]


def test_clients_that_stall_are_let_go(tmp_path):
    model = graphs.identity(TensorSpec("text", "str", (-1,)))
    large = json.dumps({"text": "a" * 30_000_000}).encode()
    openings = [
        b"",
        b"POST /predict HTTP/1.1\r\nhost",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"POST /predict HTTP/1.1\r\ncontent-length: 9\r\n\r\n{",
        b"POST /predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(large), large),
    ]
    with native(tmp_path, model, client_timeout_s=1) as server, contextlib.ExitStack() as clients:
        opened = []
        for opening in openings:
            opened.append(clients.enter_context(server.connect()))
            with contextlib.suppress(ConnectionError):
                opened[-1].sendall(opening)
        # The last never reads its reply. Only the listener stays.
        cli.eventually(lambda: len(psutil.Process(server.process.pid).net_connections()) == 1)
        assert read_all(opened[3]).startswith(b"HTTP/1.1 408")
        assert server.metric("servemark_queue_bytes") == 0


def test_noise_on_the_port_harms_no_later_request(tmp_path):
    rng = random.Random(0)
    starts = [
        b"",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0",
        b"POST /predict HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n",
        b"GET /v2/models/",
    ]
    with native(tmp_path) as server, grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        for _ in range(200):
            noise = bytes(rng.getrandbits(8) >> rng.randrange(8) for _ in range(rng.randrange(60)))
            with server.connect() as client:
                client.sendall(rng.choice(starts) + noise)
            with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
                channel.unary_unary(INFER)(b"\x0a\x05model" + noise)
        assert server.ask("/predict", QUICK)[0] == 200


def test_metrics_count_requests_and_give_what_our_own_reader_needs(tmp_path):
    with native(tmp_path) as server:
        for record in (QUICK, QUICK, {}):
            server.ask("/predict", record)
        for code, count in ((200, 2), (400, 1), (500, 0)):
            labels = f'{{route="predict",code="{code}"}}'
            assert server.metric(f"servemark_requests_total{labels}") == count
        bucket = 'servemark_request_duration_seconds_bucket{route="predict",le="+Inf"}'
        assert server.metric(bucket) == 3
        seen = prometheus.scraper(f"http://127.0.0.1:{server.port}/metrics", None)(0)
        process = psutil.Process(server.process.pid)
        assert seen.rss_bytes == pytest.approx(process.memory_info().rss, rel=0.1)
        assert seen.cpu_s == pytest.approx(sum(process.cpu_times()[:2]), abs=0.05)
