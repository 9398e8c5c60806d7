"""Replicas, exposure, environments and `servemark serve`."""

import json
import os
import subprocess
import sys
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import cli

from servemark import environments
from servemark.core.errors import ServemarkError
from servemark.core.records import Deployment
from servemark.models import open_model
from servemark.protocols import PROTOCOLS
from servemark.runner import hosting, provisioning, verify, workload


def test_each_replica_has_its_own_port_and_cores(tmp_path):
    model, cpus = open_model("kmeans"), sorted(os.sched_getaffinity(0))
    cpus, inputs = [cpus[0], cpus[-1]], [model.sample(1, 0)]
    probe = workload.encode(
        model, PROTOCOLS["clustering-grpc"], "", inputs, model.reference(inputs)
    )
    deployment = Deployment("two", "tonic", "linfa", replicas=2)
    artifacts = provisioning.Artifacts(model, tmp_path)
    with hosting.host(deployment, artifacts, ["clustering-grpc"], None, cpus) as hosted:
        verify.await_ready(hosted, probe)
        assert verify.verify(hosted, probe, 10).ok == 2
        assert len({endpoint.port for endpoint in hosted.endpoints["grpc"]}) == 2
        servers = [psutil.Process(it.guardian.pid).children()[0] for it in hosted.processes]
        assert [server.cpu_affinity() for server in servers] == [[cpu] for cpu in cpus]
        assert (hosted.exposed(), hosted.cache_counts()) == ([], None)


def test_a_module_runs_with_the_servers_configuration(tmp_path):
    artifacts = provisioning.Artifacts(open_model("kmeans"), tmp_path)
    deployment = Deployment("it", "fastapi", "sklearn", threads=3)
    launch = hosting.runtime_launch(deployment, artifacts, tmp_path, "inprocess")
    assert launch.argv == (sys.executable, "-m", "servemark_servers.inprocess")
    assert launch.env["OMP_NUM_THREADS"] == "3"
    assert json.loads(launch.files["server.json"])["artifact"].endswith(".joblib")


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


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """The requirement of a package that is on disk, and an empty cache."""
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    path = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return path


def test_concurrent_installs_make_one_environment(wheel, capfd):
    with ThreadPoolExecutor(3) as pool:
        [python] = set(pool.map(lambda _: environments.provision([], [str(wheel)]), range(3)))
    assert capfd.readouterr().err.count("Installing ") == 1
    subprocess.run([python, "-c", "import tiny"], check=True)


def test_a_failed_install_is_made_again(wheel):
    hidden = wheel.rename(wheel.with_name("hidden"))
    with pytest.raises(ServemarkError, match="could not install"):
        environments.provision([], [str(wheel)])
    assert not environments.is_installed([], [str(wheel)])
    hidden.rename(wheel)
    subprocess.run([environments.provision([], [str(wheel)]), "-c", "import tiny"], check=True)
