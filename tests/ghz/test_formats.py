import csv
import json
import re

from prometheus_client.parser import text_string_to_metric_families

DATA = [{"name": "bad"}, {"name": "a b,c=\\"}, {}]
NAME = '<script>x</script> a,b=c\n"\\'
ERROR = 'rpc error: code = NotFound desc = =no, "such" <b>item</b>\\'


def report(send, form, *more):
    more = ("--name", NAME, "-m", '{"token": "hunter2-{{.UUID}}"}', *more)
    text, _ = send("One", "-n 6 -c 1", DATA, *more, form=form)
    assert "hunter2" not in str(text)
    return text


def test_csv(send):
    rows = list(csv.DictReader(report(send, "csv").splitlines()))
    expected = [("NotFound", ERROR), ("OK", ""), ("OK", "")] * 2
    assert [(row["status"], row["error"]) for row in rows] == expected
    assert all(float(row["duration (ms)"]) > 0 for row in rows)


def test_influx_lines_keep_their_three_parts(send):
    tag, field = r"[\w-]+=(?:\\.|[^ ,=\\])+", r'\w+=(?:[\d.]+|"(?:\\.|[^"\\])*")'
    line = re.compile(rf"(\w+)(?:,{tag})+ ({field}(?:,{field})*) (\d{{19}})")
    [summary] = map(line.fullmatch, report(send, "influx-summary").splitlines())
    assert re.fullmatch(r"count=6,.*,p95=\d+,errors=2", summary[2])
    details = [line.fullmatch(it) for it in report(send, "influx-details").splitlines()]
    assert len({it[3] for it in details}) == 6
    assert f'error={json.dumps(ERROR)},status="NotFound"' in details[0][2]


def test_prometheus_buckets_add_up(send):
    families = {
        it.name: it.samples for it in text_string_to_metric_families(report(send, "prometheus"))
    }
    [count], [errors] = families["ghz_run_count"], families["ghz_run_errors"]
    assert (count.value, errors.value, count.labels["name"]) == (6, 2, NAME)
    buckets = [it.value for it in families["ghz_run_histogram"] if "le" in it.labels]
    assert (buckets, buckets[-2:]) == (sorted(buckets), [4, 4])


def test_html_shows_text_as_text_and_needs_no_network(send):
    page = report(send, "html")
    assert all(it in page for it in ("4 of 6 calls succeeded", "<svg", "&lt;b&gt;item"))
    assert not re.search(r"<script|<b>item|src=", page)


def test_count_errors_and_the_debug_log(send, tmp_path):
    for flags, timed in (((), 4), (("--count-errors",), 6)):
        seen = report(send, "json", "--debug", tmp_path / "log", *flags)
        assert sum(it["count"] for it in seen["histogram"]) == timed
        assert round(seen["rps"] * seen["total"] / 1e9) == timed
    log = (tmp_path / "log").read_text()
    assert [json.loads(it)["status"] for it in log.splitlines()[1:3]] == ["NotFound", "OK"]
    assert "hunter2" not in log
