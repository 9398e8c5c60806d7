"""Only like is pooled."""

import hashlib
import shutil
import sqlite3
import zlib
from dataclasses import replace

import pytest
from support import http_server

import servemark
from servemark.core.wire import Endpoint, Tls
from servemark.experiment import conditions, mentions, pooling
from servemark.experiment.options import EndpointOptions, Options
from servemark.experiment.plan import make_plan
from servemark.measure.workload import Workload
from servemark.records import store
from servemark.records.conditions import MOST_NAMED, differences, seal


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def stored(folder):
    db = sqlite3.connect(folder / store.FILE)
    blobs = [zlib.decompress(blob) for (blob,) in db.execute("SELECT zlib_json FROM records")]
    db.close()
    return b"".join(blobs).decode()


def test_a_repetition_of_another_request_is_refused_by_name(tmp_path):
    write(tmp_path, {"right.json": '{"ok": true}', "other.json": "{}"})
    out, key = tmp_path / "out", {"X-Key": "hunter2"}
    usual = {"body": [b"ab", b"c"], "headers": key, "expect": tmp_path / "right.json"}
    with http_server.serve() as server:

        def load(query="?v=hunter3", **changes):
            servemark.load(server.url + query, requests=4, out=out, **usual | changes)

        load()
        for changes, named in [
            ({"method": "PUT"}, "the method was POST and is now PUT"),
            ({"query": "?v=2"}, "the query is not the same"),
            ({"headers": {"X-Key": "hunter4"}}, "the header x-key is not the same"),
            ({"headers": {"X-Model": "b"}}, "header x-model is new; the header x-key is gone"),
            ({"expect": tmp_path / "other.json"}, "the expected reply is not the same"),
            ({"expect": None}, "the expected reply is gone"),
            ({"body": [b"a", b"bc"]}, "the list of requests is not the same"),
        ]:
            with pytest.raises(servemark.InputError, match=named) as refusal:
                load(**changes)
            assert "hunter" not in str(refusal.value)
        load(headers={"x-key": "hunter2"})
    assert len(store.read(out).trials) == 2
    assert "hunter" not in stored(out)
    assert hashlib.sha256(b"hunter2").hexdigest()[:32] not in stored(out)


def test_tls_options_are_conditions(tmp_path):
    write(tmp_path, {"ca.pem": "one", "moved.pem": "one", "cert.pem": "two"})

    def of(**tls):
        endpoint = Endpoint("http", "h", 1, tls=Tls(**tls))
        return conditions.of_load(EndpointOptions(), [endpoint], Workload("http", [], "http"))

    sealed = seal(of(ca_file=tmp_path / "ca.pem"), "salt")
    assert differences(sealed, of(ca_file=tmp_path / "moved.pem")) == []
    other = tmp_path / "cert.pem"
    assert differences(sealed, of(ca_file=other, cert_file=other, verify=False)) == [
        "the client certificate is new",
        "TLS verification was on and is now off",
        "the CA certificate is not the same",
    ]


def test_conditions_past_the_named_ones_still_count():
    many = {f"file {n}": b"same" for n in range(MOST_NAMED + 3)}
    [found] = differences(seal(many, "salt"), many | {f"file {MOST_NAMED + 1}": b"other"})
    assert found.startswith("one of the other files")
    assert seal({"a": b"x"}, "one").hashed != seal({"a": b"x"}, "two").hashed


def test_a_resume_is_refused_if_a_file_that_the_model_reads_has_changed(tmp_path):
    files = {
        "scoring.py": "import pathlib, helper\nHERE = pathlib.Path(__file__).parent\n"
        "EDGE = float((HERE / 'edge.txt').read_text())\nNATIVE = HERE / 'net.onnx'\n"
        "def predict(x):\n    return helper.scaled(x[:, 0]) > EDGE\n",
        "helper.py": "def scaled(x):\n    return 2 * x\n",
        "edge.txt": "3",
        "net.onnx": "weights",
        "rows.csv": "a,b\n1,0.5\n2,0.5\n",
        "e.toml": 'model = "scoring.py:predict"\ndata = "rows.csv"\nrepeat = 1\n'
        '[load]\nconcurrency = 1\nduration = "300ms"\nwarmup = 0\n'
        '[[deployment]]\nstack = "fastapi"\nprotocol = "oip-json"\n',
    }
    write(first := tmp_path / "first", files)
    servemark.run(first / "e.toml", out=first / "out", quiet=True)
    kept = store.read(first / "out")
    moved = shutil.move(first, tmp_path / "moved")
    servemark.run(moved / "e.toml", out=moved / "out", quiet=True)
    changed = {
        "helper.py": "def scaled(x):\n    return 30 * x\n",
        "edge.txt": "4",
        "net.onnx": "new",
    }
    write(moved, changed)
    with pytest.raises(servemark.InputError) as refusal:
        servemark.run(moved / "e.toml", out=moved / "out", quiet=True)
    for name in changed:
        assert f"the model's file {name} is not the same" in str(refusal.value)
    assert store.read(moved / "out") == kept


def test_an_experiments_endpoints_and_commands_are_conditions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = (
        '[[deployment]]\nstack = "endpoint"\nname = "live"\nurl = "http://127.0.0.1:1"\n'
        'protocol = "oip-json"\nheaders = { X-Model = "${WHICH}" }\n'
        '[[deployment]]\nstack = "command"\nprotocol = "oip-json"\ncommand = ["{python}", "a.py"]\n'
    )

    def of(which):
        monkeypatch.setenv("WHICH", which)
        write(tmp_path, {"e.toml": experiment, "a.py": f"WHICH = {which!r}"})
        return pooling.conditions_of(make_plan("e.toml", Options()), None)

    assert differences(seal(of("old"), "salt"), of("new")) == [
        "the header x-model of live is not the same",
        "the command's file a.py is not the same",
    ]


def test_a_commands_code_settings_and_weights_are_found_and_its_output_is_not(tmp_path):
    read = {
        "start": "#!/bin/sh",
        "app/__init__.py": "",
        "app/main.py": "from . import routes\nimport util\nopen('calls.txt', 'a')\nM = 'nets'",
        "app/routes.py": "BOOSTER = 'trees.txt'",
        "util.py": "import app.main",
        "trees.txt": "tree\nversion=v4",
        "nets/1/model.onnx": "",
        "repository/m/config.pbtxt": "",
        "settings.yaml": "",
    }
    write(
        tmp_path, read | dict.fromkeys(["calls.txt", "a.log", "stats.json", "b.py", "x.onnx"], "")
    )
    words = ["./start", "app.main:app", "--config=settings.yaml", "-v", "./repository:/models"]
    words += ["--log", "a.log", "--stats", "stats.json", "--dir", ".", "..", "x" * 5000, "\0"]
    assert set(mentions.of_command(words, tmp_path)) == {tmp_path / name for name in read}


def test_a_folder_without_conditions_is_held_to_those_of_its_next_run(tmp_path):
    with http_server.serve() as server:
        servemark.load(server.url, requests=4, out=tmp_path)
        db = sqlite3.connect(tmp_path / store.FILE, isolation_level=None)
        db.execute("DELETE FROM records WHERE kind = 'conditions'")
        db.close()
        servemark.load(server.url, requests=4, out=tmp_path)
        with pytest.raises(servemark.InputError, match="the header a is new"):
            servemark.load(server.url, requests=4, out=tmp_path, headers={"a": "b"})
    run = store.read(tmp_path)
    with pytest.raises(servemark.InputError, match="the CPU quota was"):
        store.writing(
            tmp_path,
            run.experiment,
            replace(run.machine, cpu_quota=99),
            conditions={"the method": "GET", "the generator": "this machine"},
        ).__enter__()
