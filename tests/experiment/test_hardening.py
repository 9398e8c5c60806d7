"""A full disk, limits under a memory cap, a machine that cannot pin, and stored formats."""

import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx.parser
import pytest
from support import cli, http_server
from support.experiments import TONIC, known, write

import servemark
from servemark import results
from servemark.analysis import gate
from servemark.analysis.judging import Limits
from servemark.catalog.stacks import STACKS
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.hosting import machine
from servemark.kmeans import model_file
from servemark.records import store
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.planned import Deployment, Setup

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/fixtures/format-1"


def test_kills_at_random_moments_lose_nothing():
    command = [sys.executable, "-m", "benchmarks.hardening", "kills", "4"]
    assert "no survivor" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def in_own_mounts(script, *arguments, cwd):
    """Runs a shell script, in which "$@" is this servemark command."""
    isolated = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    command = [*isolated, *cli.SERVEMARK, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_a_full_disk_is_a_clear_error_that_keeps_the_finished_trials(tmp_path):
    (tmp_path / "small").mkdir()
    write(tmp_path, TONIC, concurrency=range(1, 30))
    script = (
        'mount -t tmpfs -o size=400k none small && "$@"; status=$?; cp -r small kept; exit $status'
    )
    done = in_own_mounts(script, "run", "experiment.toml", "--out", "small", cwd=tmp_path)
    assert done.returncode == 2
    assert "disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert 0 < len(store.read(tmp_path / "kept").trials) < 29


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("load", "http://127.0.0.1:1", "--body", "huge"), "limit of 256 MiB"),
        (("load", "http://127.0.0.1:1", "--body", "/dev/zero"), "limit of 256 MiB"),
        (("load", "http://127.0.0.1:1", "--expect", "deep.json"), "nests deeper"),
        (("load", "http://127.0.0.1:1", "--concurrency", 10**9), "100,000"),
        (("run", "--dry-run", "--model", "deep.json"), "nests deeper"),
        (("run", "--dry-run", "--data", "huge"), "limit"),
        (("run", "--dry-run", "--repeat", 10_000), "limit of 10,000 trials"),
        (
            ("run", "frameworks", "--dry-run", "--model", "resnet18", "--batch", 100_000),
            "limit of 128 MiB",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_past_a_limit_the_refusal_needs_little_memory(arguments, says, tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(1 << 36)
    (tmp_path / "deep.json").write_text("[" * 1_000_000)
    cap = ["prlimit", f"--data={1 << 30}"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    assert says in cli.run(*arguments, cwd=tmp_path, under=cap, env=env, status=2).stderr


def test_with_one_cpu_a_run_is_unpinned_and_flagged(tmp_path):
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    cli.run("run", write(tmp_path, TONIC), "--out", tmp_path / "out", under=one_cpu)
    [trial] = cli.report(tmp_path / "out")["trials"]
    assert "shared-cores" in trial["flags"]
    assert trial["settings"]["server CPUs"] == "not pinned"


def test_on_a_system_without_affinity_a_run_is_unpinned_and_flagged(tmp_path):
    """As on macOS."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os\ndel os.sched_getaffinity, os.sched_setaffinity"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    cli.run("run", write(tmp_path, TONIC), "--out", tmp_path / "out", env=env)
    [trial] = cli.report(tmp_path / "out")["trials"]
    assert (trial["status"], trial["settings"]["server CPUs"]) == ("ok", "not pinned")
    assert "shared-cores" in trial["flags"]


def test_a_containers_quota_of_one_cpu_is_recorded_and_flagged(tmp_path):
    write(tmp_path, TONIC)
    script = "mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 > /sys/fs/cgroup/cpu.max"
    done = in_own_mounts(
        f'{script} && "$@"', "run", "experiment.toml", "--out", "out", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    report = cli.report(tmp_path / "out")
    assert report["machine"]["cpu_quota"] == (1 if report["machine"]["cores"] > 1 else None)
    assert "shared-cores" in report["trials"][0]["flags"]


def open_files(soft, hard):
    return ["prlimit", f"--nofile={soft}:{hard}"]


def test_more_connections_than_may_be_open_are_refused_before_the_run(tmp_path):
    experiment = write(tmp_path, known("mine", 0), concurrency=(4, 5000))
    options = ("--model", "checksum", "--out", tmp_path / "out")
    done = cli.run("run", experiment, *options, under=open_files(1024, 1024), status=2)
    assert "5,000 connections need" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_server_is_not_held_to_the_shells_soft_limit_on_open_files(tmp_path):
    show = "import resource; print('may open', *resource.getrlimit(resource.RLIMIT_NOFILE))"
    server = f'[[deployment]]\nstack = "command"\ncommand = ["{{python}}", "-c", "{show}"]\n'
    experiment = write(tmp_path, server + 'protocol = "oip-json"')
    options = ("--out", tmp_path / "out")
    done = cli.run("run", experiment, *options, under=open_files(512, 1000), status=1)
    assert "may open 1000 1000" in done.stdout


def test_a_load_from_python_warns_when_the_disk_cannot_hold_it(tmp_path):
    (tmp_path / "small").mkdir()
    with http_server.serve() as server:
        call = f"servemark.load('{server.url}', requests=9000, out='small')['ok']"
        mount = "mount -t tmpfs -o size=64k none small"
        script = f'{mount} && "$1" -c "import servemark; print({call})"'
        done = in_own_mounts(script, cwd=tmp_path)
    assert done.stdout == "9000\n", done.stderr
    assert "this load was not stored" in done.stderr


def test_a_full_disk_does_not_cost_a_load_its_figures(tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=64k none small && "$@"'
    with http_server.serve() as server:
        done = in_own_mounts(
            script, "load", "-n", "9000", server.url, "--out", "small", cwd=tmp_path
        )
    assert done.returncode == 2
    assert "9,000 ok" in done.stdout
    assert "disk is full" in done.stderr


def test_results_of_format_1_open_whole(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "results", tmp_path / "results")

    def contains(found, expected):
        """Later releases may add keys."""
        if isinstance(expected, dict):
            return all(
                key in found and contains(found[key], value) for key, value in expected.items()
            )
        if isinstance(expected, list):
            return len(found) == len(expected) and all(map(contains, found, expected))
        return found == (pytest.approx(expected) if isinstance(expected, float) else expected)

    assert contains(cli.report(folder), json.loads((FORMAT_1 / "expected.json").read_text()))
    assert Path(cli.run("report", folder).stdout.strip()).stat().st_size > 10_000


def test_the_experiment_and_model_of_format_1_still_mean_the_same():
    plan = make_plan(str(FORMAT_1 / "experiment.toml"), Options())
    stored = store.read(FORMAT_1 / "results").experiment
    assert plan.experiment == stored, "so a run of that release can be resumed"
    assert model_file.read(FORMAT_1 / "model.json").tolist() == [[0, 0], [10, 0.5], [-3.25, 10]]


def test_a_run_from_when_tonic_had_only_linfa_resumes_and_is_a_baseline(tmp_path, monkeypatch):
    text = (
        '<ir_version: 8, opset_import: ["" : 17]> g (float[N,4] x) => (float[N,4] y) {y = Relu(x)}'
    )
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "model.onnx")
    (file := tmp_path / "experiment.toml").write_text(
        'repeat = 1\n[load]\nconcurrency = 1\nduration = "200ms"\n'
        '[[deployment]]\nstack = "grpcio"\n[[deployment]]\nstack = "tonic"\n'
    )

    def run(out):
        servemark.run(file, model=model, out=tmp_path / out, quiet=True)
        return results.overview(tmp_path / out)

    with monkeypatch.context() as earlier:
        earlier.setitem(STACKS, "tonic", replace(STACKS["tonic"], runtimes=("linfa",)))
        begun = run("old")
    assert run("old").run.experiment == begun.run.experiment
    compared = gate.compare(begun, run("new"), Limits(0.1))
    assert not compared.stops_a_build
    [unplanned] = compared.having("skipped in both")
    assert unplanned.name.startswith("linfa + tonic")


def test_a_run_that_an_earlier_release_left_unfinished_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_1 / "results", tmp_path / "results")
    whole = store.read(folder)
    with contextlib.closing(sqlite3.connect(folder / store.FILE)) as db, db:
        [(last,)] = db.execute("SELECT max(rowid) FROM records WHERE status = 'ok'")
        db.execute("DELETE FROM records WHERE rowid = ?", (last,))
    kept = [it for it in store.read(folder).results if it.status != "skipped"]
    monkeypatch.setattr(machine, "describe", lambda: whole.machine)
    servemark.run(FORMAT_1 / "experiment.toml", out=folder, quiet=True)
    after = store.read(folder).results
    assert (
        len(after)
        == len(whole.results)
        == len(kept) + 1 + sum(it.status == "skipped" for it in after)
    )
    assert all(result in after for result in kept)


def test_a_results_identity_is_its_stored_keys_without_the_defaults():
    setup = Setup(Deployment("d", "s", "r", cores=1), "p", "tensor", 1, Load(4))
    text = (
        '{"repetition": 2, "setup": {"batch": 1, "deployment": {"name": "d", "runtime": "r", '
        '"stack": "s"}, "load": {"concurrency": 4}, "payload": "tensor", "protocol": "p"}}'
    )
    assert store.identity(Trial(setup, 2, "ok")) == hashlib.sha256(text.encode()).hexdigest()
