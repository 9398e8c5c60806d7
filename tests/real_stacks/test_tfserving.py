"""TensorFlow Serving's dialects against independent peers, and the real server where it is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli
from support.contract import FILE, FLAT, assert_all_right, echo
from support.hosted import provision
from uv import find_uv_bin

from servemark.catalog import stacks
from servemark.catalog.models import open_model
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.stacks import tfserving
from servemark.core.wire import Endpoint
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.experiment import provisioning
from servemark.hosting.ports import free_ports
from servemark.measure import asking
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.records.load import Load
from servemark.records.planned import Deployment

pytestmark = pytest.mark.timeout(1800)
# These servers listen on every address, so they get a network that has only loopback.
ABSENT = stacks.obstacle(Deployment("it", "tfserving", "tensorflow"))
ISOLATED = ["unshare", "-rn", "sh", "-c", 'PATH="$PATH:/usr/sbin" ip link set lo up && "$@"', "sh"]


def ask(model, protocol, name, endpoint, inputs):
    sent = encode(model, PROTOCOLS[protocol], name, Pool(inputs, model.reference(inputs)))
    job = Job([endpoint], sent.requests, Load(1, requests=len(inputs)))
    assert_all_right(send(job, sent.judge)[0], len(inputs))


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """A peer made of tensorflow-serving-api's classes, with our export of K-means loaded."""
    folder = tmp_path_factory.mktemp("official")
    python, [port] = provision(["tensorflow"]), free_ports(1)
    # Its dependencies name the GPU build of TensorFlow.
    install = ["pip", "install", "--quiet", "--no-deps", "--target", folder / "api"]
    package = "tensorflow-serving-api==2.20.0"
    subprocess.run([find_uv_bin(), *install, "--python", python, package], check=True)
    saved = provisioning.Artifacts(open_model("kmeans"), folder).for_runtime("tensorflow")
    command = [python, Path(__file__).with_name("tfserving_grpc_peer.py"), str(port), saved]
    env = {**os.environ, "PYTHONPATH": str(folder / "api")}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as peer:
        try:
            assert peer.stdout.readline() == b"ready\n"
            yield Endpoint("grpc", "127.0.0.1", port)
        finally:
            peer.kill()


def test_the_official_classes_read_and_write_every_type(official):
    model = echo(FILE, FLAT)
    ask(model, "tfserving-grpc", "echo", official, [model.sample(rows, 0) for rows in (1, 5)])


def test_tensorflow_gives_the_reference_answers_from_our_export(official):
    model = open_model("kmeans")
    ask(model, "tfserving-grpc", "model", official, [model.sample(n, n) for n in (1, 2, 500)])


def test_the_signature_is_read_from_the_official_metadata(official):
    found = asking.signature(official, PROTOCOLS["tfserving-grpc"], "model")
    assert found == open_model("kmeans").signature


KSERVE = """
import kserve

class Echo(kserve.Model):
    def predict(self, payload, headers=None):
        rows = payload["instances"]
        if isinstance(rows[0], dict):
            rows = [{f"{k}_out": v for k, v in row.items()} | {"rows": 0, "pid": 0} for row in rows]
        return {"predictions": rows}

model = Echo("echo")
model.ready = True
kserve.ModelServer(http_port=8080, enable_grpc=False).start([model])
"""


def against_kserve(python):
    """Runs inside the isolated network."""
    endpoint, model = Endpoint("http", "127.0.0.1", 8080), echo(FILE, FLAT)
    with subprocess.Popen([python, "-c", KSERVE]) as peer:
        try:
            cli.eventually(lambda: ":1F90 " in Path("/proc/self/net/tcp").read_text())
            ask(model, "tfserving-json", "echo", endpoint, [model.sample(n, 0) for n in (1, 5)])
        finally:
            peer.kill()
    print("every answer was right")


def test_kserve_answers_the_rest_dialect():
    python = provision([], ["kserve==0.21.0"])
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)}
    command = [*ISOLATED, sys.executable, __file__, python]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "every answer was right" in done.stdout, done.stderr


@pytest.mark.skipif(bool(ABSENT), reason=f"TensorFlow Serving was not run: {ABSENT}")
def test_the_real_server_gives_verified_trials(tmp_path):
    file = tmp_path / "experiment.toml"
    file.write_text(
        "repeat = 1\n[load]\nconcurrency = 8\nbatch = [1, 9]\nduration = 0.5\nwarmup = 0.1\n"
        '[[deployment]]\nstack = "tfserving"\nmax_batch = [0, 4]\n[[deployment]]\nstack = "tonic"\n'
    )
    isolation = ISOLATED if shutil.which(tfserving.PROGRAM) else []
    if isolation:
        provision(["tensorflow"])
    command = [*isolation, *cli.SERVEMARK, "run", file, "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    trials = [it for it in cli.report(tmp_path / "out")["trials"] if it["stack"] == "tfserving"]
    assert {trial["protocol"] for trial in trials} == {"tfserving-json", "tfserving-grpc"}
    for trial in trials:
        assert trial["status"] == "ok"
        assert trial["sent"] == trial["ok"] == trial["verified"] > 0


if __name__ == "__main__":
    against_kserve(sys.argv[1])
