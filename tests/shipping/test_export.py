"""`export`, and what it writes, on real servers."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from support import cli, exports, manual, tables

import servemark
from servemark import results
from servemark.experiment import keeping
from servemark.hosting import archive
from servemark.hosting.ports import free_ports
from servemark.records import store

NATIVE, PLAIN = "fast `one` <i> (onnx)", "plain"
FUNCTION = """
import os, subprocess, sys
from pathlib import Path
import packaging
from parts import scale

if "SERVEMARK_PORT_HTTP" in os.environ:
    stray = "import signal, time; signal.pthread_sigmask(signal.SIG_SETMASK, []); time.sleep(200)"
    subprocess.Popen([sys.executable, "-c", stray], start_new_session=True)
FACTOR = float(Path({factor}).read_text())

def predict(x):
    return scale.by(x, FACTOR)
"""


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    """By the time of the export, the model is retrained in place and its folder is gone."""
    own, far = tmp_path_factory.mktemp("own"), tmp_path_factory.mktemp("far")
    made, pipeline, frame = exports.measure_churn(
        own,
        {"name": NATIVE[:-7], "stack": "tonic", "variant": "onnx", "protocol": "oip-binary"},
        {"name": PLAIN, "stack": "fastapi", "variant": "original", "protocol": "oip-json"},
    )
    next(own.glob("*.joblib")).write_bytes(b"retrained")
    moved = made.rename(far / "results")
    shutil.rmtree(own)
    done = cli.run("export", moved, "--to", far / "first", "--deployment", NATIVE, "--json")
    return SimpleNamespace(
        results=moved,
        native=(far / "first").rename(far / "moved to ${here}"),
        summary=json.loads(done.stdout),
        rows=frame[:30].to_json(orient="records"),
        answers=pytest.approx(pipeline.predict_proba(frame[:30]), abs=1e-6),
        own=own,
    )


def installed(export):
    return sorted(it.name.split("-")[0] for it in export.glob(".venv/lib/*/*/*.dist-info"))


def test_the_moved_native_server_gives_scikit_learns_answers_with_only_its_library(churn):
    assert "null" in churn.rows
    with exports.serving(churn.native) as (process, address):
        assert address.startswith("127.0.0.1:")
        assert exports.predict(address, churn.rows) == churn.answers
        request, reply = (
            (churn.native / f"sample/{it}.json").read_text() for it in ("request", "reply")
        )
        assert '"monthly fee"' in request and "null" in request
        assert [exports.predict(address, request)] == list(json.loads(reply).values())
        [server] = psutil.Process(process.pid).children()
        assert server.environ()["DO_NOT_TRACK"] == "1"
        serve = [sys.executable, churn.native / "serve", "--port", address.partition(":")[2]]
        assert subprocess.run([*serve, "--check"]).returncode == 0
        assert "cannot listen" in subprocess.run(serve, capture_output=True, text=True).stderr
    assert (process.returncode, server.is_running()) == (0, False)
    assert subprocess.run([*serve, "--check"]).returncode == 1
    assert installed(churn.native) == ["onnxruntime"]
    assert not list(churn.native.glob(".venv/lib/*/*/onnxruntime/**/*.py"))


def test_it_holds_the_measured_bytes_and_nothing_of_this_machine(churn):
    [trial] = (it for it in store.read(churn.results).trials if it.setup.deployment.name == NATIVE)
    assert churn.summary["bundle"] == trial.bundle
    assert churn.summary["checked"] == 2 * 24
    listed = json.loads((churn.results / "bundles" / trial.bundle).read_text())
    shipped = archive.files_in(churn.native / "bundle", "bundle")
    assert {name: archive.digest_of(file) for name, file in shipped.items()} == {
        name: digest for name, (digest, _) in listed.items() if name != keeping.NEEDS
    }
    for name in json.loads((churn.native / "export.json").read_text())["files"]:
        assert not (file := churn.native / name).is_symlink() and file.stat().st_nlink == 1
        for local in (churn.own, churn.results.parent, sys.prefix, Path.home() / ".cache"):
            assert f"{local}/".encode() not in file.read_bytes()


def test_users_names_stay_text(churn):
    readme = (churn.native / "README.md").read_text()
    assert readme.startswith(r"# 7 Churn's &lt;b&gt; \`id\` \$(id) \${{x}}: #1.joblib")
    assert r"fast \`one\` &lt;i&gt;" in readme
    for name in ("Dockerfile", "gate", "gate.yml", "kubernetes.yaml", "kserve.yaml", "serve.json"):
        assert not re.search(r"`id`|\(id\)|`one`", (churn.native / name).read_text())
    objects = yaml.safe_load_all((churn.native / "kubernetes.yaml").read_text())
    assert {it["metadata"]["name"] for it in objects} == {"model-7-churn-s-b-id-id-x-1"}


def test_the_gate_compares_two_exports(churn, tmp_path):
    env = exports.bare_machine(tmp_path)
    env["PATH"] += f":{Path(sys.executable).parent}"
    env |= {"GATE_REPEAT": "1", "GATE_WARMUP": "0s", "GATE_DURATION": "200ms"}
    env["GATE_PORT"] = str(*free_ports(1))
    command = [churn.native / "gate", churn.native, "--format", "json"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compared = json.loads(done.stdout)["comparisons"]
    assert [it["metric"] for it in compared] == ["throughput_rps", "p99"]


def test_the_original_ships_with_all_that_it_needs_locked_and_replaces_an_export(churn, tmp_path):
    shutil.copytree(churn.native, folder := tmp_path / "it", symlinks=True)
    summary = servemark.export(churn.results, folder, deployment=f"{PLAIN} over oip-json")
    assert (summary["variant"], summary["stack"]) == ("original", "fastapi")
    assert list(tmp_path.iterdir()) == [folder] and not list(folder.rglob("*.so"))
    pins = dict(it.split("==") for it in (folder / "bundle/requirements.txt").read_text().split())
    assert {"scikit-learn", "scipy", "pandas", "starlette", "h11"} <= pins.keys()
    assert not {"servemark", "numba", "pytest", "onnxruntime"} & pins.keys()
    assert pins["scipy"] == sys.modules["scipy"].__version__


@pytest.mark.parametrize("name", ["notes.txt", "kubernetes.yaml", "export.json", "link"])
def test_a_folder_with_anything_of_the_users_is_left_alone(name, churn, tmp_path):
    shutil.copytree(churn.native, folder := tmp_path / "it", ignore=lambda *_: [".venv"])
    (folder / name).symlink_to(tmp_path) if name == "link" else (folder / name).write_text("mine")
    for target in (folder, folder / "README.md", churn.results):
        with pytest.raises(servemark.InputError, match="left alone"):
            servemark.export(churn.results, target, deployment=NATIVE)
    assert name == "link" or (folder / name).read_text() == "mine"


def test_a_server_that_answers_wrongly_is_not_exported(churn, tmp_path, monkeypatch):
    def spoiled(*arguments, read=keeping.read_sample):
        terms, pool = read(*arguments)
        last = {name: it + 0.01 for name, it in pool.answers[-1].items()}
        return terms, replace(pool, answers=[*pool.answers[:-1], last])

    monkeypatch.setattr(keeping, "read_sample", spoiled)
    with pytest.raises(servemark.ServemarkError, match=r"nothing was exported.*answered wrongly"):
        servemark.export(churn.results, tmp_path / "it", deployment=NATIVE)
    assert not list(tmp_path.iterdir())


def test_nothing_but_the_measured_bundle_is_shipped(churn, tmp_path, monkeypatch):
    def refusal(folder, name=NATIVE):
        with pytest.raises(servemark.InputError) as raised:
            servemark.export(folder, tmp_path / "it", deployment=name)
        assert not (tmp_path / "it").exists()
        return str(raised.value)

    shutil.copytree(churn.results, damaged := tmp_path / "damaged")
    (damaged / "bundles" / archive.digest_of(churn.native / "bundle/model/model.onnx")).write_text(
        ""
    )
    assert "no longer holds 'bundle/model/model.onnx'" in refusal(damaged)
    assert f"Did you mean '{PLAIN} over oip-json'" in refusal(damaged, "plain over json")

    old = shutil.copytree(
        next(manual.ROOT.glob("tests/fixtures/format-1/*/results.db")).parent, tmp_path / "old"
    )
    name = next(it.name for it in results.overview(old).cells if it.counted)
    assert "Releases up to 0.2.0 kept none" in refusal(old, name)

    run = store.read(churn.results)
    later = (replace(it, repetition=1, bundle="another") for it in run.trials)
    monkeypatch.setattr(store, "read", lambda _: replace(run, trials=(*run.trials, *later)))
    assert "ran on different files" in refusal(churn.results)


def measure_function(folder, factor):
    (folder / "app/parts").mkdir(parents=True)
    (folder / "app/parts/scale.py").write_text("def by(x, factor):\n    return x * factor\n")
    (folder / "app/diary.txt").write_text("no part of the model")
    (folder / "app/it.py").write_text(FUNCTION.format(factor=factor))
    (folder / "rows.csv").write_text("a,b\n1.5,2\n3,4\n")
    (folder / "factor.txt").write_text("10")
    (folder / "app/.env").write_text("10.0000")
    deployment = {"stack": "fastapi", "protocol": "oip-json"}
    return exports.measure(folder, deployment, model=folder / "app/it.py", data=folder / "rows.csv")


def test_a_function_ships_with_what_it_reads_and_all_its_processes_stop(tmp_path):
    made = measure_function(own := tmp_path / "own", "'../factor.txt'").rename(tmp_path / "results")
    shutil.rmtree(own)
    summary = servemark.export(made, folder := tmp_path / "it")
    assert "only deployment" in summary["notes"][0]
    assert sorted(archive.files_in(folder / "origin")) == [
        "app/it.py",
        "app/parts/scale.py",
        "factor.txt",
    ]
    with exports.serving(folder) as (process, address):
        assert exports.predict(address, '{"a": 1, "b": 2}') == [[10, 20]]
        tree = psutil.Process(process.pid).children(recursive=True)
        assert len({os.getpgid(it.pid) for it in tree}) == 2
    assert not [it for it in tree if it.is_running()]
    assert "packaging" in installed(folder) and "pandas" not in installed(folder)


@pytest.mark.parametrize(
    ("factor", "cause"), [("'.env'", "hold a secret"), ("'{}/factor.txt'", "an absolute path")]
)
def test_a_function_that_could_not_move_is_neither_kept_nor_exported(factor, cause, tmp_path):
    made = measure_function(tmp_path, factor.format(tmp_path))
    with pytest.raises(servemark.InputError, match=cause):
        servemark.export(made, tmp_path / "it")
    assert not [it for it in (made / "bundles").iterdir() if b"10.0000" in it.read_bytes()]


def test_a_model_whose_batches_are_no_records_is_checked_in_its_own_protocol(tmp_path):
    text = "it (float[n, 2] x) => (float[2] y) { y = ReduceMax <axes = [0], keepdims = 0> (x) }"
    model = tables.save_graph(text, tmp_path / "it.onnx")
    made = exports.measure(
        tmp_path, {"stack": "tonic", "protocol": "oip-json"}, model=model, batch=3
    )
    servemark.export(made, folder := tmp_path / "it")
    assert json.loads((folder / "sample/request.json").read_text())["inputs"][0]["shape"] == [3, 2]


def test_a_built_in_runtime_takes_its_part_of_servemark_along(tmp_path):
    made = exports.measure(tmp_path, {"stack": "tonic", "runtime": "linfa"})
    folder = tmp_path / "it"
    assert servemark.export(made, folder)["checked"] == 24
    assert (folder / "bundle/requirements.txt").read_text() == ""
    assert not (folder / "kserve.yaml").exists()


@pytest.mark.parametrize("size", [0, 3 << 20])
def test_a_secret_is_found_in_a_model_of_any_size(size, tmp_path):
    token = b"made-up-token-0123456789"
    (model := tmp_path / "model.pkl").write_bytes(bytes(size) + token)
    assert keeping.holds_any(model, [token])
    assert not keeping.holds_any(model, [token[::-1]])
