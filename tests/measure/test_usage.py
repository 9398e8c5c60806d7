"""Usage is the server's, or absent. A shell stands in for a container's client."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from support import cli, http_server, records
from support.experiments import study

import servemark
from servemark import results
from servemark.records import store
from servemark.records.measured import Usage

SERVER = Path(__file__).parents[1] / "support/oip_server.py"
LOAD = "repeat = 1\n[load]\nconcurrency = 2\nduration = 1\nwarmup = 0\n"


def shell(folder, name):
    (folder / name).symlink_to(shutil.which("sh"))
    return str(folder / name)


def command(*words):
    return (
        f'[[deployment]]\nstack = "command"\nprotocol = "oip-json"\ncommand = {json.dumps(words)}'
    )


def assert_unmeasured(report, folder):
    [trial], [kept] = report["trials"], store.read(folder / "out").trials
    assert (trial["status"], set(trial["server"].values())) == ("ok", {None})
    assert "not measured" in kept.settings["CPU and memory"]
    assert kept.contention.others == 0


def test_a_server_that_its_command_only_asks_for_has_no_usage(tmp_path):
    asked = tmp_path / "port"

    def engine():
        port = cli.eventually(lambda: asked.exists() and asked.read_text().strip())
        return subprocess.Popen([sys.executable, SERVER, port, "2", "0"])

    with ThreadPoolExecutor() as pool:
        started = pool.submit(engine)
        try:
            report = study(
                tmp_path, LOAD, command("sh", "-c", f"echo {{port}} >{asked}; sleep 600")
            )
        finally:
            with started.result() as server:
                server.terminate()
    assert_unmeasured(report, tmp_path)


def test_a_tree_with_a_containers_client_in_it_has_no_usage(tmp_path):
    script = f"{sys.executable} {SERVER} {{port}} 2 0; true"
    report = study(tmp_path, LOAD, command(shell(tmp_path, "podman"), "-c", script))
    assert_unmeasured(report, tmp_path)


def test_the_pid_of_a_containers_client_gives_advice_and_no_figures(tmp_path, capsys):
    words = [shell(tmp_path, "docker"), "-c", "read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE) as client, http_server.serve() as server:
        summary = servemark.load(server.url, concurrency=1, duration=0.5, pid=client.pid)
    assert set(summary["server"].values()) == {None}
    assert "docker inspect" in capsys.readouterr().err


@pytest.mark.parametrize(("program", "peak"), [("/usr/bin/docker", None), ("./server", 1_800_000)])
def test_a_stored_clients_usage_is_not_shown_as_the_servers(program, peak, tmp_path):
    [trial] = records.trials(records.setup("s", command=(program, "run")), [100])
    trial = replace(trial, usage=tuple(Usage(at, 0, 1_800_000, 60) for at in (0, 1)))
    with store.writing(tmp_path, records.run([trial]).experiment, records.MACHINE) as writer:
        writer.save(trial)
    figures = results.overview(tmp_path).cells[0].readings[0].figures
    assert (figures.get("peak_rss_bytes"), figures["gpu_percent"]) == (peak, 60)
