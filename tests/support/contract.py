"""What every stack with a Python handler must do, whether ours or a framework."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from servemark.catalog.models.model import Model
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.protocols.dialect import Route
from servemark.catalog.stacks import STACKS, obstacle
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Signature, TensorSpec
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.experiment import deploying, provisioning
from servemark.experiment.starting import server_of
from servemark.measure import asking, verify
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.records.load import Load
from servemark.records.planned import Deployment

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
INPUTS = (
    *(TensorSpec(dtype, dtype, (-1, 2)) for dtype in (*INTEGERS, "float32", "float64", "bool")),
    TensorSpec('tëxt "1"', "str", (-1, 2)),
)
FILE = TensorSpec("file", "bytes", (-1, 1))
FLAT = TensorSpec("flat", "str", (-1,))


def _draw(spec, rows, rng):
    shape = (rows, *spec.shape[1:])
    if spec.dtype == "str":
        return rng.choice(np.array(["", "a b", 'żó"\\\n', "YQ==", "猫"], object), shape)
    if spec.dtype == "bytes":
        return np.array([b"\xff" + rng.bytes(9) + b"\0" for _ in range(rows)], object)[:, None]
    if spec.dtype in INTEGERS:
        ends = np.iinfo(spec.dtype)
        return rng.choice(np.array([ends.min, 1, 100, ends.max], spec.dtype), shape)
    if spec.dtype == "float64":
        # Short ones, since Triton's JSON parser may change the last bit of a long one.
        return rng.integers(2**20, size=shape) / 1024
    return rng.random(shape) > 0.5 if spec.dtype == "bool" else rng.random(shape, spec.dtype)


def _compare(_, expected, actual):
    differing = (name for name in expected if expected[name].tolist() != actual[name].tolist())
    return next((f"{name}: {actual[name].tolist()!s:.200}" for name in differing), None)


def echo(*extra, function="predict"):
    inputs = (*INPUTS, *extra)
    seen = (TensorSpec("rows", "int64", (-1,)), TensorSpec("pid", "int64", (-1,)))
    outputs = (*(replace(spec, name=f"{spec.name}_out") for spec in inputs), *seen)

    def export(folder):
        where = {"folder": str(Path(__file__).parent), "module": "echo_function"}
        (folder / "function.json").write_text(json.dumps({**where, "function": function}))
        return folder / "function.json"

    def sample(rows, seed):
        rng = np.random.default_rng(seed)
        return {spec.name: _draw(spec, rows, rng) for spec in inputs}

    def reference(batches):
        return [{f"{name}_out": array for name, array in batch.items()} for batch in batches]

    signature = Signature(inputs, outputs)
    return Model("echo", "", signature, {"function": export}, sample, reference, _compare)


def protocols_of(stack):
    return [name for name in STACKS[stack].protocols if name != "clustering-grpc"]


class Server:
    def __init__(self, hosted, model):
        self.hosted, self.model = hosted, model
        self.protocols = protocols_of(hosted.deployment.stack)

    def workload(self, protocol, inputs, name=None):
        name, answers = name or self.hosted.deployment.model_name, self.model.reference(inputs)
        return encode(self.model, PROTOCOLS[protocol], name, Pool(inputs, answers))

    def endpoint(self, protocol):
        return self.hosted.endpoints[PROTOCOLS[protocol].transport][0]

    def send(self, protocol, inputs, name=None, concurrency=1, times=1, spoil=lambda it: it):
        """The measurement, and each distinct reply, decoded."""
        sent, replies = self.workload(protocol, inputs, name), []

        def judge(request, body):
            with contextlib.suppress(KeyError):
                replies.append(
                    PROTOCOLS[protocol].decode(Route("", self.model.signature, True), body)
                )
            return sent.judge(request, body)

        load = Load(
            concurrency, requests=len(inputs) * times, timeout_s=60, connections=concurrency
        )
        job = Job([self.endpoint(protocol)], [*map(spoil, sent.requests)], load)
        return send(job, judge)[0], replies

    def samples(self, count, rows=1):
        return [self.model.sample(rows, seed) for seed in range(count)]


@contextlib.contextmanager
def running(stack, model, folder, runtime="python", **settings):
    """Also checks that nothing listens beyond loopback, and that no process is left."""
    deployment = Deployment(stack, stack, runtime, model_name="my-model.v2", **settings)
    artifacts, log = provisioning.Artifacts(model, folder), folder / "server.log"
    with deploying.host(deployment, artifacts, protocols_of(stack), log) as hosted:
        server = Server(hosted, model)
        try:
            for protocol in server.protocols:
                verify.await_ready(server_of(hosted), server.workload(protocol, server.samples(1)))
            assert hosted.exposed() == []
            tree = psutil.Process(hosted.processes[0].guardian.pid).children(recursive=True)
            yield server
        finally:
            print(hosted.log_tail())
    assert tree and not [process for process in tree if process.is_running()]


def assert_all_right(result, count):
    assert result.ok == count, (result.wrong_example, result.failures)


class Contract:
    """A subclass's module gives the fixture `stack`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(stack, tmp_path_factory):
        with running(stack, echo(FILE, FLAT), tmp_path_factory.mktemp(stack)) as started:
            yield started

    def test_every_type_and_batch_size_comes_back_unchanged(self, server):
        inputs = [server.model.sample(rows, rows) for rows in (1, 2, 7, 300)]
        for protocol in server.protocols:
            assert_all_right(server.send(protocol, inputs)[0], 4)

    def test_equal_requests_get_equal_replies(self, server):
        for protocol in server.protocols:
            result, replies = server.send(protocol, server.samples(1), times=5)
            assert (result.ok, len(replies)) == (5, 1)

    def test_a_request_of_ten_megabytes_is_within_the_limits(self, server):
        large = {**server.model.sample(1, 0), "file": np.array([[b"\xff" * 10**7]], object)}
        for protocol in server.protocols:
            assert_all_right(server.send(protocol, [large])[0], 1)

    def test_three_hundred_waiting_requests_are_queued(self, server):
        for protocol in server.protocols:
            assert_all_right(server.send(protocol, server.samples(300), concurrency=300)[0], 300)

    def test_failures_have_the_same_class_on_every_stack(self, server):
        [good] = server.samples(1)
        cases = [
            ("bad-request", {**good, "int8": np.zeros((1, 3), "int8")}, None),
            ("bad-request", {**good, "int8": np.zeros((1, 2), "int16")}, None),
            ("bad-request", {k: v for k, v in good.items() if k != "int8"}, None),
            ("server-error", {**good, "int8": np.full((1, 2), 13, "int8")}, None),
            ("not-found", good, "other"),
        ]
        for protocol in server.protocols:
            for kind, tensors, name in cases:
                [failure] = server.send(protocol, [tensors], name)[0].failures
                assert failure.kind == kind, (protocol, failure)
                assert kind != "server-error" or "unlucky" in failure.message
            assert_all_right(server.send(protocol, [good])[0], 1)

    def test_a_body_cut_short_is_a_bad_request(self, server):
        def cut(request):
            return replace(request, body=request.body[:-3])

        for protocol in server.protocols:
            # TorchServe's worker parses JSON before any handler of ours runs.
            if PROTOCOLS[protocol].transport == "http" and protocol != "torchserve-json":
                [failure] = server.send(protocol, server.samples(1), spoil=cut)[0].failures
                assert failure.kind == "bad-request", (protocol, failure)

    def test_the_signature_can_be_read_where_the_protocol_offers_it(self, server):
        def seen(specs):
            return {replace(s, dtype="str") if s.dtype == "bytes" else s for s in specs}

        for protocol in server.protocols:
            dialect = PROTOCOLS[protocol]
            assert (dialect.read_signature is None) == protocol.startswith("torchserve")
            if dialect.read_signature:
                found = asking.signature(server.endpoint(protocol), dialect, "my-model.v2")
                assert set(found.inputs) == seen(server.model.signature.inputs)
                assert set(found.outputs) == seen(server.model.signature.outputs)
                with pytest.raises(ServemarkError, match="signature of 'other'"):
                    asking.signature(server.endpoint(protocol), dialect, "other")

    def test_two_workers_share_the_load_in_batches(self, stack, tmp_path):
        settings = {"workers": 2, "max_batch": 4, "batch_wait_s": 0.05}
        with running(stack, echo(FILE), tmp_path, **settings) as server:
            for protocol in server.protocols:
                result, replies = server.send(protocol, server.samples(160), concurrency=32)
                assert_all_right(result, 160)
                assert max(reply["rows"].max() for reply in replies) == 4
                assert len({reply["pid"].item() for reply in replies}) == 2
                rows = 2 if obstacle(server.hosted.deployment, server.model.signature, 9) else 9
                assert (rows == 2) == (stack == "triton")
                result, _ = server.send(protocol, server.samples(6, rows), concurrency=3)
                assert_all_right(result, 6)

    def test_a_model_that_will_not_load_ends_the_server_with_the_reason(self, stack, tmp_path):
        with (
            pytest.raises(verify.DeploymentError, match="before its first answer"),
            running(stack, echo(function="absent"), tmp_path),
        ):
            pass
        assert "absent" in (tmp_path / "server.log").read_text()
