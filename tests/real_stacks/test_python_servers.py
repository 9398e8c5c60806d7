"""The real BentoML, LitServe and MLflow scoring server. Starting is slow, so checks share one."""

import os
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support.contract import FILE, FLAT, assert_all_right, echo, running

from servemark.catalog.stacks import STACKS
from servemark.measure import verify
from servemark.measure.monitor import TreeMonitor

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.parametrize("stack", ["bentoml", "litserve", "mlflow"]),
]


def answers_rightly(server, protocol):
    inputs = [server.model.sample(rows, rows) for rows in (1, 2, 300)]
    inputs.append({**inputs[0], "file": np.array([[b"\xff" * 10**6]], object)})
    assert_all_right(server.send(protocol, inputs)[0], 4)
    # The echo's own comparison knows no NaN.
    gaps = {"float32": np.array([[np.nan, 1]], "float32"), "flat": np.array([None], object)}
    _, [reply] = server.send(protocol, [{**inputs[0], **gaps}])
    np.testing.assert_array_equal(reply["float32_out"], gaps["float32"])
    assert reply["flat_out"].tolist() == [None]


def classes_failures(server, protocol):
    [good] = server.samples(1)
    cases = [
        ("bad-request", {**good, "int8": np.zeros((1, 3), "int8")}),
        ("bad-request", {**good, "int8": np.array([["a", "b"]], object)}),
        ("bad-request", {**good, "file": np.array([["?"]], object)}),
        ("bad-request", {name: it for name, it in good.items() if name != "int8"}),
        ("server-error", {**good, "int8": np.full((1, 2), 13, "int8")}),
    ]
    for kind, tensors in cases:
        [failure] = server.send(protocol, [tensors])[0].failures
        assert failure.kind == kind, failure
    cut = server.send(protocol, [good], spoil=lambda it: replace(it, body=it.body[:-3]))
    assert [failure.kind for failure in cut[0].failures] == ["bad-request"]
    # A bad request takes no other in its batch with it.
    mixed, _ = server.send(protocol, [cases[0][1], *server.samples(7)], concurrency=8)
    assert (mixed.ok, mixed.failed_by_kind) == (7, {"bad-request": 1})


def test_it_answers_refuses_batches_is_measured_whole_and_stops(stack, tmp_path):
    most = 4 * STACKS[stack].batches
    model = echo(FILE, replace(FLAT, gaps=True, keeps_blanks=True))
    with running(stack, model, tmp_path, workers=2, max_batch=most, batch_wait_s=0.05) as server:
        [protocol], guardian = server.protocols, server.hosted.processes[0].guardian.pid
        answers_rightly(server, protocol)
        classes_failures(server, protocol)
        logged = (tmp_path / "server.log").stat().st_size
        result, replies = server.send(protocol, server.samples(300), concurrency=150)
        assert_all_right(result, 300)
        assert (tmp_path / "server.log").stat().st_size - logged < 3000
        assert max(reply["rows"].max() for reply in replies) == max(most, 1)
        computing = {reply["pid"].item() for reply in replies}
        assert computing <= {process.pid for process in TreeMonitor([guardian]).members()}
        [launcher] = psutil.Process(guardian).children()
        assert (os.getpgid(min(computing)) != launcher.pid) == (stack == "bentoml")


def test_a_model_that_will_not_load_ends_the_server_with_the_reason(stack, tmp_path):
    with (
        pytest.raises(verify.DeploymentError, match="before its first answer"),
        running(stack, echo(function="absent"), tmp_path, workers=2),
    ):
        pass
    assert "absent" in (tmp_path / "server.log").read_text()
