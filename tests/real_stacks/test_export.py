"""An export under the real tools: buildah, Kubernetes' API server, actionlint, and frameworks."""

import contextlib
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import trustme
import yaml
from support import cli, exports, manual

import servemark
from servemark.hosting.ports import free_ports

TOOLS = manual.ROOT / ".venv/tools/bin"
"""`make test-stacks` installs them."""


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    own = tmp_path_factory.mktemp("churn")
    native = {"stack": "tonic", "variant": "onnx", "protocol": "oip-grpc"}
    results, pipeline, frame = exports.measure_churn(own, native)
    servemark.export(results, own / "serving")
    return SimpleNamespace(
        folder=own / "serving",
        rows=frame[:30].to_json(orient="records"),
        answers=pytest.approx(pipeline.predict_proba(frame[:30]), abs=1e-6),
    )


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def assemble_base(root, requirements):
    """This machine's Python and shell with their libraries, and a folder in place of an index."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    unneeded = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc", "idlelib")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unneeded)
    programs = [python, Path("/bin/sh")]
    [runtime] = Path(sys.modules["onnxruntime"].__file__).parent.glob("capi/libonnxruntime.so*")
    linked = output(
        "ldd", *programs, runtime, servemark._native.__file__, *library.glob("lib-dynload/*.so")
    )
    wheels = Path("/usr/share/python-wheels").glob("*.whl")  # Where Debian keeps ensurepip's.
    for file in {*programs, *wheels, *map(Path, re.findall(r"\s(/\S+) \(0x", linked))}:
        (root / file.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.relative_to("/"))
    for name in ("tmp", "etc", "opt"):
        (root / name).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "bin/python3").symlink_to(python)
    output(python, "-m", "pip", "download", "--no-deps", "-r", requirements, "-d", root / "wheels")
    (root / "Dockerfile").write_text(
        "FROM scratch\nCOPY . /\nENV PATH=/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels\n"
    )


def test_the_image_builds_is_small_and_serves_as_another_user(churn, tmp_path):
    import onnxruntime  # noqa: F401 - the base needs the libraries that it links

    # Without root, buildah needs a range of user ids, which a build machine may not have.
    sudo = ["sudo"] if os.geteuid() else []
    store = [f"--root={tmp_path}/store", f"--runroot={tmp_path}/run", "--storage-driver=vfs"]
    buildah, chroot = [*sudo, "buildah", *store], "--isolation=chroot"
    assemble_base(base := tmp_path / "base", churn.folder / "bundle/requirements.txt")
    build = [*buildah, "build", chroot, "--format=docker", "--pull-never"]
    try:
        output(*build, "--tag=base", base)
        output(*build, "--tag=churn", "--build-arg=BASE=localhost/base", churn.folder)
        images = [
            json.loads(output(*buildah, "inspect", "--type=image", it)) for it in ("base", "churn")
        ]
        below, whole = (
            sum(it["size"] for it in json.loads(x["Manifest"])["layers"]) for x in images
        )
        assert 30e6 < whole - below < 100e6
        config, [port] = images[1]["Docker"]["config"], free_ports(1)
        box = output(*buildah, "from", "--pull-never", "churn").strip()
        run = [*buildah, "run", chroot, box, "--"]
        with running(
            *run, *config["Entrypoint"], f"--port={port}", stdout=subprocess.PIPE
        ) as outer:
            assert outer.stdout.readline().startswith("serves oip-grpc")
            ready_at = time.clock_gettime(time.CLOCK_BOOTTIME) + psutil.boot_time()
            serve, server = psutil.Process(outer.pid).children(recursive=True)[-2:]
            try:
                assert exports.predict(f"127.0.0.1:{port}", churn.rows) == churn.answers
                assert serve.uids().real == server.uids().real == 65532
                output(*run, *config["Healthcheck"]["Test"][1:], f"--port={port}")
                ready_s = ready_at - serve.create_time()
            finally:
                output(*sudo, "kill", serve.pid)
            assert outer.wait(30) == 0
        print(f"{(whole - below) / 1e6:.0f} MB above the base, ready in {ready_s:.2f} s")
    finally:
        output(*sudo, "rm", "-rf", tmp_path / "store", tmp_path / "run")


@pytest.fixture
def create(tmp_path):
    """Asks a real API server to accept an object, strictly. Gives its complaint, if any."""
    client, peer, port = free_ports(3)
    data, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    issued = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    issued.cert_chain_pems[0].write_to_path(cert := tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    authority.configure_trust(context := ssl.create_default_context())
    token = os.urandom(16).hex()
    (tmp_path / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")

    def ask(path, body=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        content = body and json.dumps(body).encode()
        asked = urllib.request.Request(f"https://127.0.0.1:{port}{path}", content, headers)
        try:
            with urllib.request.urlopen(asked, context=context) as reply:
                return reply.headers["Warning"]
        except urllib.error.HTTPError as error:
            return error.read().decode()
        except OSError as error:
            return str(error)

    def create(it):
        group = f"/{'apis' if '/' in it['apiVersion'] else 'api'}/{it['apiVersion']}"
        kinds = f"{it['kind'].lower()}s"
        return ask(f"{group}/namespaces/strict/{kinds}?dryRun=All&fieldValidation=Strict", it)

    with (
        (tmp_path / "log").open("w") as log,
        running(
            *(TOOLS / "etcd", f"--data-dir={tmp_path}/etcd", f"--initial-cluster=default={peers}"),
            *(f"--listen-client-urls={data}", f"--advertise-client-urls={data}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            stderr=log,
        ),
        running(
            *(TOOLS / "kube-apiserver", f"--etcd-servers={data}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=test", f"--token-auth-file={tmp_path}/tokens.csv"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            stderr=log,
        ) as server,
    ):
        cli.eventually(lambda: server.poll() or not ask("/readyz") or time.sleep(0.3), 180)
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": "strict", "labels": labels}}
        assert not ask("/api/v1/namespaces", namespace), (tmp_path / "log").read_text()[-3000:]
        yield create
        server.kill()


def test_kubernetes_accepts_the_manifests_under_its_strictest_rules(churn, create):
    objects = list(yaml.safe_load_all((churn.folder / "kubernetes.yaml").read_text()))
    assert {it["kind"]: create(it) for it in objects} == dict.fromkeys(
        ("Deployment", "Service", "HorizontalPodAutoscaler")
    )
    # KServe's own definition is not at hand, but its predictor is a pod's.
    predictor = yaml.safe_load((churn.folder / "kserve.yaml").read_text())["spec"]["predictor"]
    pod = objects[0]["spec"]["template"]["spec"]
    pod |= {key: predictor[key] for key in ("containers", "volumes")}
    assert create(objects[0]) is None
    pod["containers"][0]["readynessProbe"] = {}
    assert "readynessProbe" in create(objects[0])


def test_the_workflow_is_valid_and_its_gate_tells_a_broken_export_from_a_sound_one(churn, tmp_path):
    output(TOOLS / "actionlint", churn.folder / "gate.yml", cwd=tmp_path)
    workflow = yaml.safe_load((churn.folder / "gate.yml").read_text())
    for side in ("baseline", "change"):
        shutil.copytree(churn.folder, tmp_path / side / workflow["env"]["FOLDER"])
    env = exports.bare_machine(tmp_path) | workflow["env"]
    env["PATH"] += f":{Path(sys.executable).parent}"
    env |= {"GATE_REPEAT": "2", "GATE_WARMUP": "0s", "GATE_DURATION": "300ms"}
    env |= {"GATE_PORT": str(*free_ports(1)), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    # So brief a load on a shared machine could differ by any factor.
    script = workflow["jobs"]["gate"]["steps"][-1]["run"].replace("10%", "100%")
    step = ["bash", "-eo", "pipefail", "-c", script]
    assert output(*step, cwd=tmp_path, env=env) == (tmp_path / "summary").read_text() != ""

    config = tmp_path / "change/serving/bundle/server.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_name": "renamed"}))
    settings = tmp_path / "change/serving/serve.json"
    settings.write_text(settings.read_text().replace("/models/model/", "/models/renamed/"))
    done = subprocess.run(step, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, "now fails" in done.stdout) == (1, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("stack", "runtime", "protocol"),
    [
        ("mlserver", "onnxruntime", "oip-grpc"),
        ("bentoml", "onnxruntime", "bentoml-json"),
        ("triton", "onnxruntime", "oip-json"),
        ("grpcio", "numba", "clustering-grpc"),
    ],
)
def test_a_framework_is_exported_and_passes_its_check(stack, runtime, protocol, tmp_path):
    results = exports.measure(tmp_path, {"stack": stack, "runtime": runtime, "protocol": protocol})
    assert servemark.export(results, tmp_path / "it")["checked"] == 24
