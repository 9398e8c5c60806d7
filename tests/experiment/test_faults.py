"""Servers that misbehave, and runs that are cut short."""

import signal
import sqlite3

import psutil
import pytest
from support import cli
from support.experiments import TONIC, faulty, write

from servemark.core.errors import InputError
from servemark.records import store


def by_name(report):
    return {trial["deployment"]: trial for trial in report["trials"]}


def test_wrong_answers_are_caught_shown_and_never_ranked(tmp_path):
    servers = (TONIC, faulty("none", "honest"), faulty("swapped"), faulty("wrong-under-load"))
    shown = cli.run(
        "run", write(tmp_path, *servers, duration="1s"), "--out", tmp_path / "out", status=1
    ).stdout
    report = cli.report(tmp_path / "out")
    trials = by_name(report)
    assert [trials[name]["ranked"] for name in ("honest", "swapped", "wrong-under-load")] == [
        True,
        False,
        False,
    ]
    assert (
        trials["swapped"]["wrong_before_load"],
        trials["wrong-under-load"]["wrong_before_load"],
    ) == (4, 0)
    for name in ("swapped", "wrong-under-load"):
        assert trials[name]["wrong"] > 0
        assert trials[name]["sent"] == trials[name]["ok"] + trials[name]["wrong"]
        assert "wrong-answers" in trials[name]["flags"]
        assert f"{name} gave wrong answers and is not ranked" in shown
    compared = [f for f in report["findings"] if f["kind"] == "throughput"]
    assert {name for f in compared for name in (f["subject"], f["baseline"])} == {
        "linfa + tonic",
        "honest",
    }


def test_servers_that_will_not_start_hang_or_die_fail_their_trials_and_the_run_goes_on(tmp_path):
    servers = (
        faulty("wont-start"),
        faulty("never-listens", startup_timeout="2s"),
        faulty("dies"),
        faulty("hangs"),
    )
    experiment = write(tmp_path, *servers, TONIC, duration="1500ms", timeout="1s")
    cli.run("run", experiment, "--out", tmp_path / "out", status=1)
    trials = by_name(cli.report(tmp_path / "out"))
    assert trials.pop("linfa + tonic")["status"] == "ok"
    assert {trial["status"] for trial in trials.values()} == {"failed"}
    assert "exited with status 1" in trials["wont-start"]["reason"]
    assert "no licence" in trials["wont-start"]["log_tail"]
    assert "no answer within 2 s" in trials["never-listens"]["reason"]
    assert "still loading" in trials["never-listens"]["log_tail"]
    assert "killed by SIGKILL" in trials["dies"]["reason"]
    assert "out of memory" in trials["dies"]["log_tail"]
    assert "stopped answering" in trials["hangs"]["reason"]
    assert "no licence" in (tmp_path / "out/logs/wont-start-1.log").read_text()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_run(how, tmp_path):
    experiment = write(tmp_path, faulty("stubborn"), duration="1h")
    with cli.start("run", experiment, "--out", tmp_path / "out") as run:
        while "concurrency" not in (line := run.stderr.readline()):
            assert line
        tree = psutil.Process(run.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in tree]
        run.send_signal(how)
        assert run.wait() == (130 if how == signal.SIGINT else -how)

    def survivors():
        return [p for p in tree if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    if how == signal.SIGINT:
        assert not survivors()
    cli.eventually(lambda: not survivors())


def test_a_killed_run_resumes_with_nothing_lost_and_refuses_another_experiment(tmp_path):
    out = tmp_path / "out"
    command = ("run", write(tmp_path, TONIC, repeat=2, concurrency=(1, 2, 4)), "--out", out)

    def saved():
        try:
            return store.read(out).trials
        except InputError:
            return ()

    with cli.start(*command) as run:
        cli.eventually(saved)
        with pytest.raises(InputError, match="another run is writing"):
            stored = store.read(out)
            store.writing(out, stored.experiment, stored.machine).__enter__()
        run.kill()
    before = saved()
    assert 1 <= len(before) < 6
    assert any(finding["kind"] == "unfinished" for finding in cli.report(out)["findings"])

    assert "Resuming" in cli.run(*command).stderr
    after = saved()
    assert after[: len(before)] == before
    assert sorted((t.setup.load.concurrency, t.repetition) for t in after) == [
        (level, repetition) for level in (1, 2, 4) for repetition in (0, 1)
    ]

    content = (out / store.FILE).read_bytes()
    assert (
        "duration_s was 0.4 and is now 2.0"
        in cli.run(*command, "--duration", "2s", status=2).stderr
    )
    assert (out / store.FILE).read_bytes() == content


def test_a_store_that_is_newer_foreign_or_damaged_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no results"):
        store.read(tmp_path)
    db = sqlite3.connect(tmp_path / store.FILE, isolation_level=None)
    db.execute("CREATE TABLE theirs (x)")
    with pytest.raises(InputError, match="another program's"):
        store.read(tmp_path)
    db.execute(f"PRAGMA application_id = {int.from_bytes(b'SVMK')}")
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        store.read(tmp_path)
    (tmp_path / store.FILE).write_text("not a database at all, but long enough to be read as one")
    with pytest.raises(InputError, match="damaged"):
        store.read(tmp_path)
