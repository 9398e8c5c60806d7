"""The real ghz and ours, given one command line: the same calls, and the same counts."""

import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import ghz_server, h2_server

from servemark.core.errors import ServemarkError
from servemark.ghz.command import main

GHZ = Path(sys.executable).with_name("ghz")
COUNTS = ("count", "endReason", "statusCodeDistribution", "errorDistribution")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with ghz_server.shop(tmp_path_factory.mktemp("shop")) as recorder:
        yield recorder


def theirs(*arguments):
    return subprocess.run([GHZ, *map(str, arguments)], capture_output=True, text=True, timeout=60)


@pytest.fixture
def both(shop, capsys):
    """Returns ghz's report and calls, and then ours."""

    def run(method, flags, *more, form="json"):
        # ghz can crash if its last call is sent before all of its workers have started.
        flags += " -c 1" * ("-c" not in flags.split())
        line = ["--call", f"shop.Till/{method}", *flags.split(), *more, "-O", form, *shop.target]
        shop.take()
        done = theirs(*line)
        assert done.returncode == 0, done.stderr
        first = shop.take()
        assert main([*map(str, line)]) == 0
        read = json.loads if form == "json" else str
        return (read(done.stdout), first), (read(capsys.readouterr().out), shop.take())

    return run


def contents(calls):
    return sorted(
        json.dumps([it.messages, it.metadata], sort_keys=True, default=repr) for it in calls
    )


def assert_alike(real, ours):
    assert contents(ours[1]) == contents(real[1])
    assert [ours[0][key] for key in COUNTS] == [real[0][key] for key in COUNTS]
    assert real[1]


N = "{{.RequestNumber}}"
NUMBERS = dict.fromkeys(("count", "id", "code", "wide", "weight", "price", "serial"), N)
NESTED = {
    "part": {"labels": ["a", f"é\n{N}", "c"], "features": [1.5, N, 2]},
    "parts": [{"name": "x"}, {"id": N}],
    "notes": {f"key{N}": "v", "fixed": f"v{N}"},
    "shelves": {N: {"name": "n"}, "-1": {"id": N}},
    "photo": "{{b64enc (printf `photo %d` .RequestNumber)}}",
    "delta": "{{sub 2 (mul .RequestNumber 3)}}",
    "gift": "{{eq (mod .RequestNumber 2) 0}}",
    "size": "{{index (list `SMALL` `LARGE`) (mod .RequestNumber 2)}}",
}
THREE = json.dumps([{"name": f"{it}{N}", "count": 1} for it in "abc"])


@pytest.mark.parametrize(
    ("method", "flags", "data"),
    [
        ("One", "-n 7 -c 3", json.dumps(NUMBERS)),
        ("One", "-n 7 -c 3 -e", json.dumps(NESTED)),
        ("One", "-n 7 -c 2", THREE),
        ("One", "-n 11 -c 4 --connections 2 --cpus 2", THREE),
        ("One", "-n 7 --async --keepalive 10s --lb-strategy round_robin", THREE),
        ("One", "-n 3 -c 1 --name run", '{"name": "{{.WorkerID}}"}'),
        ("One", "-n 6 -c 1 --skipFirst 2 --count-errors", '[{"name": "bad"}, {}]'),
        ("One", "-n 2 --disable-template-data", THREE),
        ("One", "-n 2 --disable-template-functions --max-send-message-size 1kb", THREE),
        ("One", "-n 2 --skipTLS --cpus 0 --connections 0 --stream-interval 1s", '{"labels": "a"}'),
        ("One", '-n 4 -m {"n":"r{{.RequestNumber}}","K":"v","x-bin":"AP8="}', "{}"),
        ("One", '-n 4 -m {"x-bin":"{{.RequestNumber|toString|b64enc}}"}', "{}"),
        ("Word", "-n 2", f'"word {N}"'),
        ("Word", "-n 2 -e", '"word"'),
        ("Up", "-n 3", THREE),
        ("Up", "-n 3 -e --stream-call-count 7", THREE),
        ("Up", "-n 3 --stream-call-count 2 --stream-interval 10ms", THREE),
        ("Up", "-n 3 --stream-call-count 3 --stream-dynamic-messages", THREE),
        ("Up", "-n 2 --stream-interval 20s --stream-call-duration 300ms", THREE),
        ("Up", "-n 2", "[]"),
        ("Down", "-n 5", THREE),
        ("Down", "-n 2", '{"count": 0}'),
        ("Down", "-n 2 --stream-call-count 2", '{"count": 500, "wait_ms": 20}'),
        ("Down", "-n 2 --stream-call-duration 100ms", '{"count": 500, "wait_ms": 20}'),
        ("Both", "-n 3", THREE),
        ("Both", "-n 3 --stream-call-count 5 --stream-interval 5ms", THREE),
        ("Both", "-n 2 --stream-interval 20s --stream-call-duration 300ms", THREE),
    ],
)
def test_the_same_calls_and_counts(method, flags, data, both):
    assert_alike(*both(method, flags, "-d", data))


EXPRESSIONS = """.FullyQualifiedName; .MethodName; .ServiceName; .InputName; .OutputName
.IsClientStreaming; printf "%05d|%d|%s|%v" .RequestNumber 3 "a" true; printf "%01d" $.RequestNumber
printf "%6.2f|%-4d|%x|%X|%03b|%c|%e|%%" 3.14159 7 255 "hi" 5 65 1234.5; print 1 2 "a" 3 nil
div (sub .RequestNumber 9) 2; mod (sub .RequestNumber 9) 4; add1 .RequestNumber; add 1 "2" 3.9
mul 9223372036854775807 2; max 1 5 3; min 4 2; 0x1f; 017; 'a'; 1e3; 1.0; 1e6; 1e21; 0.00001; -2.50
addf 0.1 0.2; subf 1 0.9; mulf 1.5 3; divf 1 3; divf 1 4; floor 2.7; ceil 2.1; round 2.567 2
int "12"; int64 3.9; atoi "x"; float64 "2.5"; toString 5; upper "aé"; lower "AB"; title "a b-c"
trim " a "; trimAll "$" "$a$"; trimPrefix "a" "aab"; trimSuffix "b" "abb"; nospace "a b c"
trunc 2 "abc"; trunc -2 "abc"; substr 1 3 "abcd"; replace "a" "bb" "aca"; repeat 3 "ab"; len "é"
contains "b" "abc"; hasPrefix "a" "ab"; hasSuffix "a" "ab"; cat "a" 1 .RequestNumber; squote "a"
list 1 "a" 2.5; until 3; untilStep 1 8 3; join "-" (list 1 2); splitList "," "a,b"; first (until 2)
(split "," "a,b")._1; last (until 3); rest (until 3); reverse (until 3); append (until 1) 5
prepend (until 1) 5; concat (until 1) (until 2); has 1 (until 2); slice (until 5) 1 3
dict "b" 1 "a" 2; get (dict "a" 1) "a"; hasKey (dict "a" 1) "b"; (dict "a" 1).a; keys (dict "a" 1)
set (dict) "k" 1; index (list (until 3)) 0 2; toJson (list 1 true nil 2.5); default "d" ""
default 5 .RequestNumber; empty 0; coalesce 0 "" "x"; ternary "y" "n" false; and 1 0 (div 1 0)
or 0 "a" (div 1 0); not 0; eq 1 2 1; ne "a" "b"; lt 1 2; ge 2.5 2.5; urlquery "a b&c"; b64enc "é"
b64dec "aGk="; sha1sum "a"; sha256sum (toString .RequestNumber); env "HOME"; len (randomString 5)
quote "a" 1 | b64enc; toJson (dict "b" "x" "a" 1) | b64enc; println 1 "a" | b64enc
date "Mon Jan _2 2006 03:04:05.000 PM -07:00|1/2/06 15 MST January" 1700000000
len (now | date "2006-01-02"); len (now | dateModify "-1h" | unixEpoch); len (randBytes 4)"""
BLOCKS = [
    "{{$x := 1}}{{if true}}{{$x = 2}}{{$y := 3}}{{end}}{{$x}}",
    "{{range $i, $v := list 5 6 7}}{{if $i}},{{end}}{{$v}}{{.}}{{$.MethodName}}{{end}}",
    "{{range until 9}}{{if eq . 1}}{{continue}}{{else if eq . 4}}{{break}}{{end}}{{.}}{{end}}",
    "{{range list}}a{{else}}b{{end}}{{with 0}}a{{else}}b{{end}}{{with $v := 3}}{{.}}{{$v}}{{end}}",
    '{{range $k, $v := dict "b" 1 "a" 2}}{{$k}}{{$v}}{{end}} a {{- 1 -}} b {{/* }} */}}{{-1}}',
    '{{if lt .RequestNumber 2}}early{{else}}late{{end}}{{"}}"}}',
]


def test_templates_mean_the_same(both, tmp_path):
    actions = [f"{{{{{it.strip()}}}}}" for it in re.split("[;\n]", EXPRESSIONS)] + BLOCKS
    labels = ", ".join(f'"{action}"' for action in actions)
    path = tmp_path / "data.json"
    path.write_text(
        f'{{"labels": [{labels}], "id": {N}, "features": [{{{{join "," (until 3)}}}}, {N}],'
        f'"extra": {{"n": {N}, "s": "{N}", "l": [{N}, null, {{"a": true}}]}}}}'
    )
    real, ours = both("One", "-n 3 -c 1", "-D", path)
    for a, b in zip(real[1], ours[1], strict=True):
        said = zip(actions, a.messages[0]["labels"], b.messages[0]["labels"], strict=True)
        assert [it for it in said if it[1] != it[2]] == []
    assert_alike(real, ours)


@pytest.mark.parametrize("dynamic", ["", "--stream-dynamic-messages"])
def test_the_same_values_are_unique_in_a_timed_run(dynamic, both):
    names = (".UUID", ".UUID", "newUUID", "randomString 20", "randomInt 0 1000000000000000")
    names += (".RequestNumber", ".TimestampUnixNano", ".TimestampUnixNano")
    data = json.dumps({"labels": [f"{{{{{name}}}}}" for name in names]})
    flags = f"-z 300ms -c 1 --duration-stop wait --stream-call-count 3 {dynamic}"

    def pattern(calls):
        rows = [message["labels"] for call in calls for message in call.messages]
        distinct = [len(set(column)) / len(calls) for column in zip(*rows, strict=True)]
        return distinct, {(it[0] == it[1], it[1] == it[2], it[6] == it[7]) for it in rows}

    real, ours = both("Up", flags, "-d", data)
    assert pattern(ours[1]) == pattern(real[1])


@pytest.mark.parametrize(
    "flags",
    [
        "-r 40 -z 1s",
        "-r 40 -z 200ms -x 1s",
        "--load-schedule step --load-start 20 --load-step 40 --load-end 70 "
        "--load-step-duration 400ms -z 1500ms",
        "--load-schedule step --load-start 20 --load-step 60 --load-end 30 "
        "--load-step-duration 300ms --load-max-duration 900ms -z 1400ms",
        "--load-schedule step --load-start 80 --load-step=-40 --load-step-duration 500ms -n 900",
        "--load-schedule line --load-start 20 --load-step 80 -n 60",
    ],
)
def test_load_schedules_send_as_many_for_as_long(flags, both):
    (real, _), (ours, calls) = both("One", f"{flags} -c 20 --duration-stop wait")
    assert (len(calls), ours["endReason"]) == (ours["count"], real["endReason"])
    # A stall of this machine at the end costs ghz the calls that were then due.
    assert -3 <= ours["count"] - real["count"] <= 10
    assert ours["total"] == pytest.approx(real["total"], abs=0.5e9)
    shared = real["options"].keys() - {"total", "CPUs"}
    assert {k: ours["options"].get(k) for k in shared} == {k: real["options"][k] for k in shared}


@pytest.mark.parametrize(
    ("start", "step", "end", "most", "peak"), [(1, 2, 4, 0, 5), (1, 1, 6, "600ms", 6)]
)
def test_concurrency_schedules_reach_the_same_peak(start, step, end, most, peak, both):
    flags = "-z 1500ms --duration-stop wait --concurrency-schedule step"
    parts = {"start": start, "step": step, "end": end, "max-duration": most}
    flags += "".join(f" --concurrency-{name}={value}" for name, value in parts.items())
    for _, calls in both("One", flags, "--concurrency-step-duration=300ms", '-d{"wait_ms": 100}'):
        assert max(call.beside for call in calls) == peak


def test_async_calls_wait_for_no_worker(both):
    for _, calls in both("One", "-n 8 --async", "-d", '{"wait_ms": 700}'):
        assert max(call.beside for call in calls) == 8


def test_keepalive_pings_after_ten_seconds_at_the_least_and_then_gives_up(shop, capsys):
    with h2_server.serve(frozen=2) as server, ThreadPoolExecutor() as beside:
        line = [*shop.target[:-1], "--call", "shop.Till/One", "-n", 1, "-c", 1, "-O", "json"]
        line += ["--keepalive", "1s", "-t", "40s", f"127.0.0.1:{server.port}"]
        real = beside.submit(theirs, *line)
        with pytest.raises(ServemarkError, match="keepalive ping"):
            main([*map(str, line)])
        reports = json.loads(real.result().stdout), json.loads(capsys.readouterr().out)
    assert len(server.pings) == 2
    for report in reports:
        assert report["statusCodeDistribution"] == {"Unavailable": 1}
        assert 10.5e9 < report["details"][0]["latency"] < 15e9


def test_the_formats_have_the_same_names(both):
    def run(form):
        results = both("One", "-n 4 --name x", "-d", '[{"id": 1}]', form=form)
        return [text.strip() for text, _ in results]

    for form in ("csv", "influx-summary", "influx-details"):
        figures = r"(?m)(?<=[ ,])(\w+=)?[\d.]+(?=[ ,]|$)|^[\d.]+"
        real, ours = (re.sub(figures, r"\1", text) for text in run(form))
        assert ours == real.replace(r'metadata="null"', 'metadata=""').replace('\\"null\\"', "")
    real, ours = (
        {
            (family.type, it.name, *sorted(it.labels))
            for family in text_string_to_metric_families(text)
            for it in family.samples
        }
        for text in run("prometheus")
    )
    assert ours == real


@pytest.mark.parametrize(
    ("flags", "works"),
    [("--cname", True), ("--authority", True), ("--cname", False), ("--authority", False)],
)
def test_either_name_is_the_one_that_is_verified(flags, works, shop, pki, capsys):
    pair = (pki.server.private_key_pem.bytes(), pki.server.cert_chain_pems[0].bytes())
    proto = shop.folder / "shop.proto"
    with ghz_server.recording(proto, grpc.ssl_server_credentials([pair])) as secure:
        line = ["--proto", proto, "--call", "shop.Till/One", "-n", 1, "--cacert", pki.ca]
        line += ["-c", 1, flags, "models.test" if works else "other.test", secure.address]
        theirs(*line)
        assert len(secure.take()) == works
        with nullcontext() if works else pytest.raises(ServemarkError, match="certificate"):
            main([*map(str, line)])
        assert len(secure.take()) == works


def test_ghzs_own_configuration_files_run_if_ghz_runs_them(tmp_path, monkeypatch, capsys):
    """They are read where Go put them. Only the host, the length and the output are replaced."""
    cache = subprocess.check_output(["go", "env", "GOMODCACHE"], text=True).strip()
    data = Path(cache, "github.com/bojand/ghz@v0.121.0/testdata")
    monkeypatch.chdir(data.parent / "cmd/ghz")
    found = [it for it in sorted(data.rglob("*")) if re.match(r"config\d*\.|cfg|ghz\.", it.name)]
    outcomes = Counter()
    with (
        ghz_server.recording(data / "greeter.proto") as greeter,
        ghz_server.recording(data / "grpcbin.proto") as grpcbin,
    ):
        for path in found:
            server = grpcbin if path.parent.name == "config" else greeter
            line = ["--config", path, "-i", data, "-z", 0, "-x", 0, "-n", 2, "--skipFirst", 1]
            line += ["--stream-interval", "1ms"] * (path.name == "config4.toml")
            line += ["-c", 1, "-o", tmp_path / "out", server.address]
            accepted, calls = theirs(*line).returncode == 0, server.take()
            outcomes[accepted] += 1
            if accepted:
                assert main([*map(str, line)]) == 0, path
                timeless = (
                    re.sub(r"\d{10}", "", str(contents(it))) for it in (calls, server.take())
                )
                assert len(set(timeless)) == 1, path
                assert len(calls) == 2
            elif path.name == "config4.toml" and server is greeter:
                # ghz stumbles over its list of tables.
                assert main([*map(str, line)]) == 0
                assert [len(call.messages) for call in server.take()] == [4, 4]
    assert outcomes[True] == 10
