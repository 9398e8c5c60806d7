import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import http_server
from support.http_server import reply

import servemark
from servemark.engine import lanes
from servemark.measure import prometheus
from servemark.measure.expect import difference

ONE = b'{"id": 1, "data": [{"id": 2, "at": 3}, {"id": 4, "at": 5}], "a.b": 6}'
OTHER = b'{"id": 1, "data": [{"id": 2, "at": 8}, {"id": 4, "at": 9}], "a.b": 6}'


@pytest.mark.parametrize(
    ("field", "fault"),
    [
        *((it, None) for it in ("at", "data", "data.at", "data[*].at", "data[].at", "data.*.at")),
        *((it, None) for it in ("$.data[*].at", ".data", "*.at", "reply.data[*].at")),
        *((it, "reply.data[0].at is 8, not 3") for it in ("id", ".at", "data[1].at", "x.at")),
        *((it, "reply.data[1].at is 9, not 5") for it in ("data[0].at", "data.0", "data[0]")),
    ],
)
def test_a_field_is_ignored_by_name_or_by_path(field, fault):
    assert difference(ONE, OTHER, [field]) == fault


@pytest.mark.parametrize("fields", [["id,m.at"], ["id, at"], ["/id", "/m/0/at"]])
def test_fields_may_be_listed_with_commas_or_written_as_pointers(fields):
    one = b'{"id": 1, "m": [{"at": 1, "x": 1}]}'
    assert difference(one, one.replace(b"1", b"2"), fields) == "reply.m[0].x is 2, not 1"


def test_an_ignored_field_may_be_missing_or_extra_or_have_a_dot_in_its_name():
    assert difference(b'{"a.b": 1, "x": 1}', b'{"x": 1, "id": 2}', ["a.b", ".id"]) is None
    assert difference(b'[{"id": 1}]', b'[{"id": 2}]', ["[*].id"]) is None
    assert difference(b'{"id": 1, "": 1}', b'{"id": 2}', ["id"]) == "reply. is missing"


@pytest.mark.parametrize(
    ("expected", "actual", "same"),
    [
        ("0.5", "0.5009", True),
        ("0.5", "0.5011", False),
        ("0", "1e-9", True),
        ("1", "0.9999", True),
        ("2000.5", "2002.0", True),
        ("2000.5", "2003.0", False),
        ("1e20", "1.0001e20", True),
        ("1000000", "1000001", False),
        ("1000000.0", "1000001.0", False),
        ('"0.5"', '"0.5001"', False),
        ("1.0", "true", False),
        ("0.5", "NaN", False),
        ("0.5", "1e999999999", False),
    ],
)
def test_a_tolerance_is_for_fractions_only(expected, actual, same):
    found = difference(f"[{expected}]".encode(), f"[{actual}]".encode(), tolerance=1e-3)
    assert (found is None) == same


@pytest.mark.parametrize(
    "rule",
    [{"ignore": [it]} for it in ("", "a..b", "a[x]", "a.")]
    + [{"tolerance": it} for it in (-1, 5, float("nan"))],
)
def test_a_bad_rule_is_refused(rule):
    with pytest.raises(servemark.InputError, match=next(iter(rule))):
        difference(b"1", b"1", **rule)


def test_what_is_not_json_is_compared_by_its_bytes():
    assert "differs" in difference(b"1\0", b"1\0\0\0")
    assert difference(b"[" * 5000 + b"]" * 5000, b"[" * 5000 + b"1" + b"]" * 5000)


DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.5, "a", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(DOCUMENTS, DOCUMENTS)
def test_documents_are_the_same_if_they_are_without_the_ignored_name(one, other):
    def stripped(document):
        without = json.loads(json.dumps(document), object_hook=lambda it: it | {"a": 0})
        return json.dumps(without, sort_keys=True)

    for second in (other, json.loads(stripped(one))):
        found = difference(json.dumps(one).encode(), json.dumps(second, indent=1).encode(), ["a"])
        assert (found is None) == (stripped(one) == stripped(second))


@pytest.fixture
def numbering():
    numbers = itertools.count()

    async def answer(request, writer):
        return reply(b'{"id": %d, "name": "\\u00e9", "score": 0.30000001}' % next(numbers))

    with http_server.serve(answer) as server:
        yield server


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_in_any_unicode_is_sent_in_utf8_and_judged(encoding, numbering, tmp_path):
    text, path = '{"id": 0, "name": "é", "score": 0.30}', tmp_path / "a.json"
    path.write_text(text, encoding)
    summary = servemark.load(
        numbering.url, body=path, expect=path, ignore="id", tolerance=1e-6, requests=5
    )
    assert summary["verified"] == 5
    assert numbering.requests[0].body == text.encode()


def test_replies_too_many_to_keep_are_unjudged(numbering, tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "REPLY_BUDGET_BYTES", 50_000)
    (path := tmp_path / "a.json").write_text('{"name": "\\u00e9", "score": 0.3}')
    summary = servemark.load(numbering.url, expect=path, ignore="id", tolerance=1e-6, requests=500)
    assert 80 < summary["verified"] == summary["ok"] == 500 - summary["unjudged"] < 200
    assert "partly-verified" in summary["flags"]


def test_results_judged_by_another_rule_are_not_pooled(numbering, tmp_path):
    (path := tmp_path / "a.json").write_text('{"name": "\\u00e9", "score": 0.3}')
    same = {"expect": path, "requests": 2, "out": tmp_path / "out"}
    for _ in range(2):
        servemark.load(numbering.url, ignore="id", tolerance=1e-6, **same)
    with pytest.raises(servemark.InputError, match="tolerance"):
        servemark.load(numbering.url, ignore="id", tolerance=1e-3, **same)
    with pytest.raises(servemark.InputError, match="ignore"):
        servemark.load(numbering.url, ignore=["id", "name"], tolerance=1e-6, **same)


@pytest.mark.parametrize(
    "line", ["%s\t2.5", '%s {a="b"} 2.5', ' %s{a="} 9",}\t+25e-1\t170', "%s 2.5\r", '{"%s"} 2.5']
)
def test_a_prometheus_line_is_read_however_it_is_spaced(line):
    async def metrics(request, writer):
        cpu = line % "process_cpu_seconds_total"
        rest = "process_cpu_seconds_total_max 7\nnot a metric\nprocess_resident_memory_bytes 5\n"
        return reply(f"{cpu}\n{rest}".encode())

    with http_server.serve(metrics) as server:
        usage = prometheus.scraper(server.url, None)(0)
    assert (usage.cpu_s, usage.rss_bytes) == (2.5, 5)
