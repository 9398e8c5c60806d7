"""Replicas, exposure, and what `serve` and `stacks` say of a deployment."""

import json
import os
import subprocess
import urllib.request

import psutil
from support import cli

from servemark.catalog.models import open_model
from servemark.catalog.protocols import PROTOCOLS
from servemark.experiment import deploying, provisioning
from servemark.experiment.starting import server_of
from servemark.measure import verify
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.records.planned import Deployment


def test_each_replica_has_its_own_port_and_cores(tmp_path):
    model, cpus = open_model("kmeans"), sorted(os.sched_getaffinity(0))
    cpus, inputs = [cpus[0], cpus[-1]], [model.sample(1, 0)]
    probe = encode(model, PROTOCOLS["clustering-grpc"], "", Pool(inputs, model.reference(inputs)))
    deployment = Deployment("two", "tonic", "linfa", replicas=2)
    artifacts = provisioning.Artifacts(model, tmp_path)
    with deploying.host(deployment, artifacts, ["clustering-grpc"], None, cpus) as hosted:
        verify.await_ready(server_of(hosted), probe)
        assert verify.verify(server_of(hosted), probe, 10).ok == 2
        assert len({endpoint.port for endpoint in hosted.endpoints["grpc"]}) == 2
        servers = [psutil.Process(it.guardian.pid).children()[0] for it in hosted.processes]
        assert [server.cpu_affinity() for server in servers] == [[cpu] for cpu in cpus]
        assert (hosted.exposed(), hosted.cache_counts()) == ([], None)


def test_serve_takes_the_settings_and_stops_cleanly_with_several_workers():
    options = ["--workers", 2, "--max-batch", 4, "--batch-wait", "1ms", "--cores", 1]
    with cli.serving("--stack", "fastapi", "--runtime", "linfa", *options) as (process, address):
        body = {
            "inputs": [{"name": "features", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}]
        }
        url = f"http://{address}/v2/models/model/infer"
        with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
            assert json.load(reply)["outputs"][0]["name"] == "cluster_index"
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_serve_refuses_what_a_stack_lacks():
    done = cli.run("serve", "--stack", "fastapi", "--cache", "--port", 0, status=2)
    assert "has no response cache" in done.stderr


def test_serve_warns_of_an_address_beyond_loopback():
    # In a network of its own, so that nothing is really exposed.
    isolated = ["unshare", "-rn", "sh", "-c", 'PATH="$PATH:/usr/sbin" ip link set lo up; exec "$@"']
    command = [*isolated, "sh", *cli.SERVEMARK, "serve", "--stack", "tonic", "--host", "0.0.0.0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
        assert process.wait() == 0
    assert line == "warning: open to other machines, with no TLS or login: 0.0.0.0:5001\n"


def test_stacks_says_what_each_one_needs(tmp_path):
    env = {**os.environ, "SERVEMARK_CACHE": str(tmp_path), "PATH": "", "COLUMNS": "400"}
    lines = cli.run("stacks", env={**env, "JAVA_HOME": ""}).stdout.splitlines()
    rows = {line.split()[0]: line for line in lines if line.strip()}
    assert rows["fastapi"].split()[-1] == "ready"
    assert "will install on first use (up to" in rows["mlserver"]
    assert "cannot run: TorchServe needs Java 17" in rows["torchserve"]
