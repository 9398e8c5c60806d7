"""Experiments against a running endpoint that wants a token and has a private CA."""

import json
import sqlite3
import zlib

import numpy as np
import pytest
from support import http_server
from support.experiments import study
from support.http_server import reply

import servemark
from servemark.codec import checksum

LOAD = 'repeat = 1\n[load]\nconcurrency = 2\nduration = "300ms"\nwarmup = 0'


async def guarded(request, writer):
    if (given := request.headers.get("authorization")) != "Bearer hunter2":
        return reply(f"{given} is not welcome".encode(), 401)
    [tensor] = json.loads(request.body)["inputs"]
    answer = checksum.predict(np.array(tensor["data"], np.float32)).tolist()
    output = {"name": "checksum", "datatype": "INT32", "shape": [1], "data": answer}
    return reply(json.dumps({"outputs": [output]}).encode())


def endpoint(url, keys):
    return f'[[deployment]]\nstack = "endpoint"\nurl = "{url}"\nprotocol = "oip-json"\n{keys}\n'


@pytest.mark.parametrize(("token", "status"), [("hunter2", "ok"), ("hunter3", "failed")])
def test_the_token_comes_from_the_environment_and_is_never_stored(
    token, status, pki, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKEN", token)
    keys = 'cacert = "ca.pem"\nheaders = { Authorization = "Bearer ${TOKEN}" }'
    with http_server.serve(guarded, ssl=pki.context) as server:
        [trial] = study(tmp_path, LOAD, endpoint(server.url, keys))["trials"]
    assert trial["status"] == status
    if status == "ok":
        assert trial["verified"] == trial["sent"] > 0
        assert trial["settings"]["header names"] == "Authorization"
    else:
        assert "HTTP 401: Bearer [hidden] is not welcome" in trial["reason"]
    rows = sqlite3.connect(tmp_path / "out/results.db").execute("SELECT zlib_json FROM records")
    assert [blob for (blob,) in rows if b"hunter" in zlib.decompress(blob)] == []


@pytest.mark.parametrize(
    ("url", "keys", "says"),
    [
        ("https://127.0.0.1:1", 'headers = { a = "${NOT_SET_ANYWHERE}" }', "is not set"),
        ("https://127.0.0.1:1", 'headers = { "a b" = "c" }', "not a valid header name"),
        ("https://127.0.0.1:1", 'cacert = "absent.pem"', "cannot read .*absent.pem"),
        ("https://127.0.0.1:1", 'cert = "study.toml"', "both cert and key"),
        ("http://127.0.0.1:1", "insecure = true", "need an https://"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(url, keys, says, tmp_path):
    with pytest.raises(servemark.InputError, match=rf"line 8: deployment\[1\]: .*{says}"):
        study(tmp_path, LOAD, endpoint(url, keys))
    assert not (tmp_path / "out").exists()
