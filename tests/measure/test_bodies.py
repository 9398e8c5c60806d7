import email.parser
import email.policy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import http_server
from support.http_server import reply
from tornado.httputil import parse_body_arguments

import servemark
from servemark.core import limits
from servemark.core.wire import parse_url
from servemark.measure import bodies, forms


@pytest.fixture
def server():
    async def echo(request, writer):
        return reply(request.body, 404 if "missing" in request.path else 200)

    with http_server.serve(echo) as running:
        yield running


@pytest.fixture
def file(tmp_path):
    def write(*lines, encoding="utf-8"):
        texts = [it if isinstance(it, str) else json.dumps(it) for it in lines]
        (tmp_path / "mix.jsonl").write_text("\n".join(texts) + "\n", encoding)
        return tmp_path / "mix.jsonl"

    return write


def workload(path, url="http://127.0.0.1:1", **options):
    return bodies.workload(parse_url(url), bodies.Given(bodies=path, **options))


@pytest.mark.parametrize(
    "line",
    [
        '{"x": 1.10,  "y": 1E5, "z": %s, "n": NaN, "é": "\u2028"}' % ("9" * 5000),
        '{"jsonrpc": "2.0", "method": "get", "params": [1], "id": 1}',
        '{"method": "sum", "body": [1, 2]}',
        '{"subject": "Hello", "headers": {"From": "a"}, "body": "Text"}',
        '{"path": "/data/cat.jpg", "top_k": 3}',
        '{"path": "cat.jpg"}',
        '{"url": "https://example.org/cat.jpg"}',
        '{"name": "Ada"}',
        '"text"',
        "[1.0, 2]",
        "{}",
    ],
    ids=lambda line: line[:30],
)
def test_a_body_is_sent_as_it_is_written(line, file):
    made = workload(file(line))
    assert [(it.method, it.path, it.body) for it in made.requests] == [("POST", "", line.encode())]
    assert (made.judge, made.delivery.routes) == (None, ())


def test_envelopes_reach_the_server_as_described(server, file):
    path = file(
        '{"path": "/a?x=é 1", "body": {"n": 1.10}, "headers": {"X-N": 1.50, "Host": "other"}}',
        {"path": "/health"},
        {"Method": "put", "Path": "text", "Body": "a,b\né"},
        {"method": "POST", "body": '{"quoted": 1}'},
        {"method": "POST", "body": {"method": "GET", "path": "/inner"}},
        {"custom_id": "1", "method": "POST", "url": "/v1/embeddings", "body": [1]},
        {"method": "GET", "path": "?page=2", "body": None},
        [7],
    )
    servemark.load(f"{server.url}/v1?key=k", bodies=path, concurrency=1, requests=8)
    kind, text = "application/json", "text/plain; charset=utf-8"
    seen = [(it.method, it.path, it.body, it.headers.get("content-type")) for it in server.requests]
    assert seen == [
        ("POST", "/v1/a?x=%C3%A9%201&key=k", b'{"n": 1.10}', kind),
        ("GET", "/v1/health?key=k", b"", None),
        ("PUT", "/v1/text?key=k", "a,b\né".encode(), text),
        ("POST", "/v1?key=k", b'{"quoted": 1}', kind),
        ("POST", "/v1?key=k", b'{"method": "GET", "path": "/inner"}', kind),
        ("POST", "/v1/embeddings?key=k", b"[1]", kind),
        ("GET", "/v1?page=2&key=k", b"", None),
        ("POST", "/v1?key=k", b"[7]", kind),
    ]
    headers = server.requests[0].headers
    assert (headers["x-n"], headers["host"]) == ("1.50", f"127.0.0.1:{server.port}")


@pytest.mark.parametrize("key", ["expect", "expected", "expected_reply"])
def test_a_lines_right_reply_goes_by_its_usual_names(key, server, file):
    path = file({"body": [1], key: [1]}, {"body": [1], key: [2]})
    summary = servemark.load(server.url, bodies=path, concurrency=1, requests=4)
    assert (summary["verified"], summary["wrong"]) == (2, 2)


def test_the_header_option_replaces_a_lines_own_and_says_so(server, file, capsys):
    path = file({"path": "/a", "headers": {"Authorization": "stale"}})
    servemark.load(server.url, bodies=path, headers="authorization: fresh", requests=1)
    assert server.requests[0].headers["authorization"] == "fresh"
    assert "--header replaces" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ({"path": "/data/cat.jpg"}, "could be a body"),
        ({"body": "Text"}, "could be a body"),
        ({"method": "GET", "path": "/a", "status": 200}, "'status' is none of"),
        ({"body": 1, "reply": 1}, "'reply' is none of"),
        ({"path": "/a", "json": {"x": 1}}, "'json' is none of"),
        ({"input": 1, "expected": 1}, "'input' is none of"),
        ({"method": "fetch", "path": "/a", "body": 1}, "not an HTTP method"),
        ({"method": "GET /b", "path": "/a", "body": 1}, "not an HTTP method"),
        ({"method": "GET", "path": "http://127.0.0.1:1/a"}, "names a host"),
        ({"path": "http://127.0.0.1:1/a", "body": 1}, "names a host"),
        ({"method": "GET", "url": "//127.0.0.1:1/a"}, "names a host"),
        ({"method": "GET", "path": "/a/%2E./b"}, "has .. in it"),
        ({"method": "GET", "path": "/a\r\nX: 1"}, "control character"),
        ({"method": "GET", "path": "/a", "url": "/b"}, 'more than one "path"'),
        ({"path": "/a", "headers": {"X": "hunter2\r\nY: 1"}}, "line break"),
        ({"path": "/a", "headers": {"X\r\nY": "hunter2"}}, "not a valid header name"),
        ({"path": "/a", "body": 1, "headers": ["X: hunter2"]}, "object of strings"),
        ({"path": "/a", "body": 1, "name": 3}, "must be a string"),
        ({"path": "/a", "body": "\ud800"}, "half a character"),
        ('{"a": 1', "not valid JSON"),
        ('{"a": 1},', "no comma"),
        pytest.param("[" * 101 + "]" * 101, "nests deeper", id="deep"),
        pytest.param("[" * 100_000, "nests deeper", id="bottomless"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_sent(line, says, server, file):
    with pytest.raises(servemark.InputError, match=f"mix.jsonl, line 3.*{says}") as refusal:
        servemark.load(server.url, bodies=file("[1]", "", line, "[2]"), requests=1)
    assert "hunter2" not in str(refusal.value)
    assert not server.connections


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_a_file_from_windows_gives_the_same_requests(encoding, file):
    clean = workload(file('{"a": "é"}', "[1]")).requests
    assert (
        workload(file("\r", '{"a": "é"} \r', "\r", " [1]\r", encoding=encoding)).requests == clean
    )


def test_indented_values_are_read_but_one_array_of_them_is_refused(file):
    rows = [{"a": 1}, {"a": 2}]
    texts = [json.dumps(row, indent=2) for row in rows]
    assert [it.body.decode() for it in workload(file(*texts)).requests] == texts
    for indent in (None, 2):
        with pytest.raises(servemark.InputError, match="one JSON array"):
            workload(file(json.dumps(rows, indent=indent)))
    with pytest.raises(servemark.InputError, match="is empty"):
        workload(file(""))


VALUES = st.recursive(
    st.booleans() | st.floats() | st.text('{}[]:,"\\ \né'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["body", '"', "}"]), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(VALUES), st.sampled_from([None, 1]), st.sampled_from(["", " \t"]))
def test_an_envelopes_body_keeps_its_text(tmp_path_factory, value, indent, gap):
    text, path = json.dumps(value, indent=indent), tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text(gap.join(["{", '"body"', ":", text, ",", '"path"', ":", '"/a"', "}"]))
    assert [(it.path, it.body) for it in workload(path).requests] == [("/a", text.encode())]


def test_each_route_has_its_results_and_only_expected_replies_are_verified(server, file):
    path = file(
        {"path": "/right", "body": {"id": 1, "a": 2}, "expect": {"a": 2.0}},
        {"path": "/right", "body": "pong", "expect": "pong", "name": "text"},
        {"path": "/right", "body": '"pong"', "expect": "pong", "name": "text"},
        {"path": "/wrong", "body": [1], "expect": [2]},
        {"path": "/users/17?token=hunter2", "body": [1]},
        {"method": "GET", "path": "/missing"},
    )
    summary = servemark.load(server.url, bodies=path, ignore="id", concurrency=1, requests=12)
    assert [summary[key] for key in ("ok", "verified", "wrong", "unjudged")] == [8, 6, 2, 0]
    assert "on line 4, reply[0] is 1, not 2" in summary["wrong_example"]
    keys = "route", "sent", "ok", "verified", "wrong", "failed"
    assert [tuple(it[key] for key in keys) for it in summary["routes"]] == [
        ("POST /right", 2, 2, 2, 0, 0),
        ("text", 4, 4, 4, 0, 0),
        ("POST /wrong", 2, 0, 0, 2, 0),
        ("POST /users/{id}", 2, 2, 0, 0, 0),
        ("GET /missing", 2, 0, 0, 0, 2),
    ]
    assert "hunter2" not in json.dumps(summary)


def test_the_expect_option_is_for_lines_without_their_own(server, file, tmp_path):
    (tmp_path / "usual").write_text("[1]")
    path = file([1], {"body": [2], "expect": [2]})
    summary = servemark.load(server.url, bodies=path, expect=tmp_path / "usual", requests=4)
    assert summary["verified"] == 4


def test_ids_in_paths_make_one_route(file):
    def routes(paths):
        return workload(file(*({"method": "GET", "path": it} for it in paths))).delivery.routes

    words = [a + b for a in "ghijklmnopqrstu" for b in "ghijklmnopqrstu"]
    named = ["/v2/models/resnet50/infer", "/v2/models/llama-3-8b/infer"]
    ids = ["7", "0b1c2d3e-aaaa-4bbb-8ccc-ddddeeeeffff", "ada@example.org", "sk-Zx81kQpLmNvB7tRw2y"]
    paths = [*named, *(f"/keys/{it}" for it in ids), *(f"/users/{it}/cart" for it in words)]
    assert routes(paths) == tuple(f"GET {it}" for it in (*named, "/keys/{id}", "/users/{id}/cart"))
    many = workload(file(*({"name": it, "path": "/", "body": 1} for it in words)))
    assert many.delivery.routes[limits.ROUTES - 1 :] == ("(other routes)",)
    assert len(many.requests) == len(words)


def test_a_folder_is_uploaded_file_by_file_and_pools(server, tmp_path):
    contents = {"a.PNG": b"\x89PNG\r\n--\r\n", "cats/é.webp": b"", "z": b"\0"}
    (tmp_path / "in/cats").mkdir(parents=True)
    for name, content in (contents | {".DS_Store": b"", "Thumbs.db": b""}).items():
        (tmp_path / "in" / name).write_bytes(content)
    form = [f"image=@{tmp_path / 'in'}", "k=a=b;c", r"who=\@ada", "meta={};type=application/json"]
    for _ in range(2):
        servemark.load(server.url, form=form, concurrency=1, requests=3, out=tmp_path / "out")
    uploads = []
    for request in server.requests:
        fields, sent = {}, {}
        parse_body_arguments(request.headers["content-type"], request.body, fields, sent)
        assert fields == {"k": [b"a=b;c"], "who": [b"@ada"], "meta": [b"{}"]}
        uploads += [(it.filename, it.content_type, it.body) for it in sent["image"]]
    kinds = "image/png", "image/webp", "application/octet-stream"
    assert uploads == [*zip(("a.PNG", "é.webp", "z"), kinds, contents.values(), strict=True)] * 2


def test_two_folders_go_in_step_whatever_follows_their_numbers(tmp_path):
    for folder, ending in (("images", ".jpg"), ("masks", "_mask.png")):
        (tmp_path / folder).mkdir()
        for number in (1, 2, 10):
            (tmp_path / folder / f"{number}{ending}").write_text("")
    sent = forms.requests([f"{it}=@{tmp_path / it}" for it in ("images", "masks")])
    numbers = [re.findall(rb'filename="(\d+)', it.body) for it in sent]
    assert numbers == [[b"1", b"1"], [b"2", b"2"], [b"10", b"10"]]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text('a"\\\r\n ;', max_size=6), st.binary())
def test_no_name_or_content_breaks_a_form(tmp_path_factory, name, content):
    path = tmp_path_factory.mktemp("form") / f"a{name}.bin"
    path.write_bytes(content)
    [request] = forms.requests([f"f{name}x=@{path.parent}", "last=1"])
    head = f"Content-Type: {request.headers[0][1]}\r\n\r\n".encode()
    message = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + request.body)
    upload, last = message.iter_parts()
    assert upload.keys() == ["Content-Disposition", "Content-Type"]
    assert upload.get_filename().endswith(".bin")
    assert (upload.get_payload(decode=True), last.get_payload()) == (content, "1")


@pytest.mark.parametrize(
    ("scheme", "options", "says"),
    [
        ("http", {"form": "hunter2"}, "NAME=VALUE"),
        ("http", {"form": "a=@nowhere.png"}, "cannot read nowhere.png"),
        ("http", {"form": "a=1;type=a\r\nX: 1"}, "line break"),
        ("http", {"form": "a=1", "headers": "Content-Type: multipart/form-data"}, "boundary"),
        ("http", {"form": "a=1", "body": b"1"}, "one of them"),
        ("http", {"ignore": "id"}, "--expect"),
        ("grpc", {"bodies": "mix.jsonl"}, "servemark ghz"),
    ],
)
def test_options_that_cannot_work_are_refused(scheme, options, says, server):
    with pytest.raises(servemark.InputError, match=says):
        servemark.load(f"{scheme}://127.0.0.1:{server.port}/a.B/C", requests=1, **options)
