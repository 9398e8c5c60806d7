import json
import subprocess
import sys
import time
from collections import Counter

import grpc
import pytest
from support import cli, grpc_server

from servemark.catalog.protocols import protos
from servemark.core.errors import ServemarkError
from servemark.ghz.command import _server, main
from servemark.ghz.settings import read_settings

CLUSTERING = protos.OWN / "clustering.proto"
CALL = ("--call", "ml.ClusteringService.Predict")


@pytest.fixture
def ghz(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def recorder():
    calls = []

    def record(body, context):
        calls.append((body, dict(context.invocation_metadata())))
        return b""

    with grpc_server.serve(record) as address:
        yield calls, ("--insecure", "--proto", CLUSTERING, *CALL, address)


def features(body):
    return protos.own_message("clustering", "ml.PredictRequest").FromString(body).features[:]


@pytest.mark.parametrize("stack", ["grpcio", "tonic"])
def test_the_2019_command_line_and_reflection_work_on_our_servers(stack, tmp_path, ghz):
    cli.run("kmeans", "sample", "--out", tmp_path / "observations.json")
    with cli.serving("--stack", stack, "--runtime", "linfa") as (_, address):
        line = (
            f"ghz --proto={CLUSTERING} --call=ml.ClusteringService.Predict --insecure "
            "--data-file=observations.json --duration 1s --concurrency 64 --format json "
            f"localhost:{address.partition(':')[2]}"
        )
        report = json.loads(cli.run(*line.split(), cwd=tmp_path).stdout)
        reflected = ghz("--insecure", *CALL, "-d", '{"features": [1, 2]}', address)
        with pytest.raises(ValueError, match=r"Did you mean 'ml\.ClusteringService'"):
            ghz("--insecure", "--call", "ml.Clustering/Predict", address)
    assert (reflected["statusCodeDistribution"], reflected["endReason"]) == ({"OK": 200}, "normal")
    assert (report["endReason"], report["errorDistribution"]) == ("timeout", {})
    assert report["statusCodeDistribution"] == {"OK": report["count"]}
    assert report["rps"] == pytest.approx(report["count"] / report["total"] * 1e9)
    assert report["options"]["duration"] == 10**9 <= report["total"] * 1.01
    assert [entry["percentage"] for entry in report["latencyDistribution"]] == [
        10,
        25,
        50,
        75,
        90,
        95,
        99,
    ]
    marks = [entry["mark"] * 1e9 for entry in report["histogram"]]
    assert (len(marks), marks[0], marks[-1]) == pytest.approx(
        (11, report["fastest"], report["slowest"])
    )
    assert sum(entry["count"] for entry in report["histogram"]) == report["count"]
    assert report["details"][0].keys() == {"timestamp", "latency", "error", "status"}


def test_data_and_metadata_are_cycled_and_metadata_is_hidden(recorder, ghz):
    calls, target = recorder
    data = '[{"features": [1]}, {"features": [2]}]'
    metadata = '[{"who": "alice"}, {"who": "bobby", "raw-bin": "AP8="}]'
    report = ghz(
        "-c1", "-n", 4, "-d", data, "-m", metadata, "--name", "x", "--tags", '{"a": "b"}', *target
    )
    assert [(features(body), seen["who"]) for body, seen in calls] == [
        ([1], "alice"),
        ([2], "bobby"),
    ] * 2
    assert calls[1][1]["raw-bin"] == b"\x00\xff"
    assert (report["name"], report["tags"]) == ("x", {"a": "b"})
    assert "alice" not in json.dumps(report)


@pytest.mark.parametrize("rows", [[[1.0, 2.0]], [[1.0, 2.0], [3.0], [4.0]]])
def test_binary_data_is_one_message_or_a_length_prefixed_series(rows, recorder, ghz, tmp_path):
    calls, target = recorder
    bodies = [protos.own_message("clustering", "ml.PredictRequest")(features=row) for row in rows]
    bodies = [body.SerializeToString() for body in bodies]
    (tmp_path / "data").write_bytes(b"".join(bytes([len(b)]) * (len(rows) > 1) + b for b in bodies))
    ghz("-c", 1, "-n", len(rows), "-B", tmp_path / "data", *target)
    assert [features(body) for body, _ in calls] == rows


def test_standard_input_skip_first_and_the_summary_in_a_file(recorder, tmp_path):
    calls, target = recorder
    options = ("-d", "@", "-n", 30, "--skipFirst", 10, "-o", tmp_path / "out")
    assert cli.run("ghz", *options, *target, input='{"features": [7]}').stdout == ""
    assert [features(body) for body, _ in calls] == [[7]] * 30
    text = (tmp_path / "out").read_text()
    assert all(
        part in text for part in ("Count:\t20", "Requests/sec:", "99 % in", "[OK]   20 responses")
    )


def test_rate_and_max_duration(recorder, ghz):
    _, target = recorder
    assert ghz("-r", 50, "-z", "1s", *target)["count"] == 50
    assert ghz("-r", 50, "-n", 10, "-x", "30s", *target)["endReason"] == "normal"
    capped = ghz("-r", 50, "-n", 1000, "-x", "500ms", *target)
    assert (capped["count"], capped["endReason"]) == (25, "timeout")
    assert ghz("-r", 50, "-n", 5, "-z", "100ms", "-x", "500ms", *target)["count"] == 25


@pytest.mark.parametrize(
    ("stop", "statuses"),
    [(None, {"OK": 10}), ("close", {"OK": 5, "Canceled": 5}), ("ignore", {"OK": 5})],
)
def test_calls_in_flight_at_the_end(stop, statuses, ghz):
    with grpc_server.serve(lambda body, context: time.sleep(0.6) or b"") as address:
        options = ("-c", 5, "-z", "1s", *(("--duration-stop", stop) if stop else ()))
        report = ghz("--insecure", "--proto", CLUSTERING, *CALL, *options, address)
    assert report["statusCodeDistribution"] == statuses
    assert len(report["details"]) == report["count"] == sum(statuses.values())


def test_one_status_is_counted_by_its_messages(ghz):
    causes = iter([None, "model is loading", *["out of memory"] * 99])

    def refuse(body, context):
        if cause := next(causes):
            context.abort(grpc.StatusCode.UNAVAILABLE, cause)
        return b""

    with grpc_server.serve(refuse) as address:
        report = ghz("--insecure", "--proto", CLUSTERING, *CALL, "-n", 101, "-c", 1, address)
    said = "rpc error: code = Unavailable desc = "
    expected = {f"{said}model is loading": 1, f"{said}out of memory": 99}
    assert report["errorDistribution"] == expected
    assert Counter(call["error"] for call in report["details"]) == expected | {"": 1}


def test_errors_have_grpc_gos_wording_and_no_success_exits_1():
    with grpc_server.serve(lambda _, c: c.abort(grpc.StatusCode.INVALID_ARGUMENT, "no")) as address:
        done = cli.run(
            "ghz", "--insecure", "--proto", CLUSTERING, *CALL, "-O", "pretty", address, status=1
        )
    report = json.loads(done.stdout)
    assert report["errorDistribution"] == {"rpc error: code = InvalidArgument desc = no": 200}
    assert report["rps"] == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '{"total": 7, "Concurrency": 2, "data": {"features": [5]}, "async": false}'),
        ("c.toml", "total = 7\nconcurrency = 2\n[data]\nfeatures = [5]"),
        ("c.yaml", "total: 7\nconcurrency: 2\ndata:\n  features: [5]"),
    ],
)
def test_flags_override_the_configuration_file(name, text, recorder, ghz, tmp_path):
    calls, target = recorder
    (tmp_path / name).write_text(text)
    report = ghz("--config", tmp_path / name, "-n", 3, *target)
    assert (report["count"], report["options"]["concurrency"], features(calls[0][0])) == (3, 2, [5])


def test_a_configuration_may_hold_what_ghz_lets_pass(recorder, capsys, tmp_path):
    calls, target = recorder
    idle = {"cpus": 0, "connections": 0, "concurrency-step": 1, "stream-interval": "9s"}
    idle |= {"skipTLS": True, "debug": False, "async": 0, "max-send-message-size": 0}
    (tmp_path / "c.json").write_text(json.dumps({**idle, "total": 3, "concurreny": 5}))
    assert main([*map(str, target), "--config", str(tmp_path / "c.json")]) == 0
    assert "Did you mean 'concurrency'? It is ignored" in capsys.readouterr().err
    assert len(calls) == 3


def test_imports_protosets_and_a_missing_import(ghz, tmp_path):
    for folder in ("api", "lib/common", "other"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "lib/common/id.proto").write_text(
        'syntax = "proto3"; import "google/protobuf/timestamp.proto";'
        "message Id { google.protobuf.Timestamp at = 1; }"
    )
    proto = tmp_path / "api/s.proto"
    proto.write_text(
        'syntax = "proto3"; import "common/id.proto";service S { rpc M(Id) returns (Id); }'
    )
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iapi", "-Ilib", "--include_imports"]
    subprocess.run([*protoc, "-oset", "s.proto"], cwd=tmp_path, check=True)
    with grpc_server.serve() as address:
        rest = ("--insecure", "--call", "S/M", "-d", '{"at": "2020-01-01T00:00:00Z"}', address)
        assert ghz("--proto", proto, "-i", tmp_path / "lib", *rest)["count"] == 200
        assert ghz("--protoset", tmp_path / "set", *rest)["count"] == 200
        assert ghz("--proto", "s.proto", "-i", f"{proto.parent},{tmp_path}/lib", *rest)["count"]
        with pytest.raises(ValueError, match="does not offer reflection"):
            ghz(*rest)
        error = cli.run(
            "ghz", "--proto", proto, "-i", "other", *rest, cwd=tmp_path, status=2
        ).stderr
    assert "common/id.proto" in error
    assert all(f"  {root}\n" in error for root in (tmp_path / "other", tmp_path / "api", tmp_path))


def test_tls(pki, ghz):
    pair = (pki.server.private_key_pem.bytes(), pki.server.cert_chain_pems[0].bytes())
    with grpc_server.serve(credentials=grpc.ssl_server_credentials([pair])) as address:
        target = ("--proto", CLUSTERING, *CALL, address)
        assert ghz("--cacert", pki.ca, "--cname", "models.test", *target)["count"] == 200
        assert ghz("--skipTLS", *target)["count"] == 200
        assert ghz("--cacert", pki.ca, "--authority", "models.test:443", *target)["count"] == 200
        with pytest.raises(ServemarkError, match="certificate"):
            ghz("--cacert", pki.ca, "--authority", "b.test", *target)
        assert (
            "certificate"
            in cli.run("ghz", "--cacert", pki.ca, "--cname", "b.test", *target, status=1).stderr
        )


@pytest.mark.parametrize("flag", ["--cname", "--authority"])
def test_either_name_is_both_sni_and_the_authority(flag):
    server = _server(read_settings([flag, "models.test", "127.0.0.1:5001"]))
    assert (server.tls.server_name, server.headers) == ("models.test", (("host", "models.test"),))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--load-schedule=step"], "--load-start and --load-end must differ"),
        (["--concurrency-schedule=step", "--concurrency-end=5"], "needs a --concurrency-step-dur"),
        (["--max-send-message-size=3", "-d", '{"features": [1]}'], "size allows 3"),
        (["--concurency=5"], "Did you mean '--concurrency'"),
        (["-O", "xml"], "expected one of summary, csv"),
        (["-d", '{"feature": [1]}'], 'no field named "feature"'),
        (["-z", "30"], "give a unit"),
        (["-c", "2", "--connections", "3"], "may not be more"),
        (["--call", "ml.ClusteringService/Predic"], "Did you mean 'Predict'"),
    ],
)
def test_mistakes_are_named_before_any_call(arguments, says, recorder):
    calls, target = recorder
    with pytest.raises(ValueError, match=says):
        main([*map(str, target), *arguments])
    assert calls == []
