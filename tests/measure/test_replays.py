import gzip
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.core.errors import InputError
from servemark.data import arrivals, logs
from servemark.measure import replays

START = datetime(2026, 3, 1, 23, 59, 58, 250_000, tzinfo=UTC)
EAST = timezone(timedelta(hours=5, minutes=30))
REST = '"GET /a?t=1500000000.123&start_time=1500000000.000 HTTP/1.1" 200 12 '
REST += '"http://b.test/2020-01-01T00:00:00" "curl, 8"'


def epoch(moment):
    return f"{moment.timestamp():.3f}"


def ms(moment):
    return round(1000 * moment.timestamp())


def offset(moment):
    return f"{(moment - START).total_seconds():.3f}"


FORMS = {
    "iso": ("id,timestamp", lambda t: f"7,{t.isoformat()}"),
    "zones": ("Time", lambda t: t.astimezone(EAST if ms(t) % 2 else UTC).isoformat()),
    "title": ("Requests,\n,\ntimestamp,path", lambda t: f"{t.isoformat()},/a"),
    "no zone": ("a\tStart Time", lambda t: f"x\t{t:%Y-%m-%d %H:%M:%S.%f}0"),
    "any name": ("when|time", lambda t: f"{t:%Y/%m/%d %H:%M:%S.%f} UTC|0.2"),
    "german": ("Zeit;Weg", lambda t: f"{t:%d.%m.%Y %H:%M:%S,%f};/a"),
    "words": ("@timestamp,path", lambda t: f'"{t:%b %d, %Y @ %I:%M:%S.%f %p}",/a'),
    "two columns": ("#Fields: date time uri", lambda t: f"{t:%Y-%m-%d %H:%M:%S.%f} /a"),
    "day and time": ("day,time", lambda t: f"{t:%Y-%m-%d,%H:%M:%S.%f}"),
    "keys": ("", lambda t: f"status=200 start_time={epoch(t)}"),
    "all its digits": ("timestamp", lambda t: f"{ms(t):.18e}"),
    "seconds": ("ts,request_time", lambda t: f"{epoch(t)},0.1"),
    "ms": ("user,timestamp", lambda t: f"1234567890,{ms(t)}"),
    "us": ("timestamp", lambda t: f"{ms(t)}000"),
    "ns": ("timestamp", lambda t: f"{ms(t)}000000"),
    "offsets": ("Request time log, 2026-01-01 12:00\n\ntime,x", lambda t: f"{offset(t)},1\n,"),
    "unit": ("Arrival (ms),x", lambda t: f'{ms(t) - ms(START)},"two\nlines"'),
    "decimal commas": ("t;x", lambda t: offset(t).replace(".", ",") + "0;1"),
    "bare offsets": ("", offset),
    "bare dates": ("", datetime.isoformat),
    "bare ms": ("", ms),
    "jsonl": ("", lambda t: json.dumps({"path": "/a", "ts": t.timestamp()})),
    "nginx json": ("", lambda t: json.dumps({"time_local": f"{t:%F %T}", "msec": epoch(t)})),
    "nginx msec": ("", lambda t: f"::1 - - [{t:%d/%b/%Y:%T %z}] {REST} {epoch(t)}"),
    "nginx iso": ("", lambda t: f"::1 - - [{t.isoformat(timespec='milliseconds')}] {REST}"),
}


def read(folder, text, speed=None, name="trace"):
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return replays.read(path, speed)


def times_ms(trace):
    return (np.frombuffer(trace.times, "<u8") / 1e6).tolist()


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(later=st.lists(st.integers(0, 80_000_000), max_size=8))
def test_every_form_gives_the_same_times_in_order(tmp_path_factory, form, later):
    (header, line), offsets = FORMS[form], [1501, 0, *later]
    lines = [header, *(str(line(START + timedelta(milliseconds=it))) for it in offsets)]
    trace = read(tmp_path_factory.mktemp("t"), "\n".join(lines))
    assert times_ms(trace) == sorted(offsets)
    assert trace.replay.seconds > max(offsets) / 1000
    assert trace.replay.count == len(offsets)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "time\r\n2\r\n2.5\r\n\r\n4\r\n".encode("utf-16")),
        ("t.csv", b"\xef\xbb\xbftime,who\r2,\xe9\rtime,who\r2.5,a\r# a note\r4,b"),
        ("t.csv.GZ", gzip.compress(b"2\n2.5\n4\n")),
        ("t.json", b"[2, 2.5, 4]"),
        ("t.json", json.dumps({"all": [{"t": 2}, {"t": "2.5"}, {"t": 4}]}, indent=1).encode()),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert times_ms(read(tmp_path, content, 2, name)) == [0, 250, 1000]


def test_whole_seconds_are_spread_even_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK", 3)
    monkeypatch.setattr("servemark.data.pacing.BLOCK", 3)
    stamps = ["23:59:59 +0000"] * 3 + ["23:59:57 +0000"] + ["22:59:59 -0100"]
    trace = read(tmp_path, "".join(f"10.0.0.1 - a [31/Dec/2025:{it}] {REST}\n" for it in stamps))
    assert times_ms(trace) == [0, 2000, 2250, 2500, 2750]
    minutes = "time\n1/2/2026 9:00\n1/2/2026 9:00\n1/2/2026 9:01\n"
    assert times_ms(read(tmp_path, minutes)) == [0, 30_000, 60_000]


def test_the_public_llm_traces_keep_their_lengths_with_their_times(tmp_path):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    rows = [(3000, 600, 5, [0, 2**64 - 1]), (0, 9, 7, [0]), (3000, 8, 1, [4])]
    trace = read(tmp_path, "\n".join(json.dumps(dict(zip(keys, it, strict=True))) for it in rows))
    assert times_ms(trace) == [0, 3000, 3000]
    assert (list(trace.prompt_tokens), list(trace.output_tokens)) == ([9, 600, 8], [7, 5, 1])
    assert list(trace.blocks) == [(0,), (0, 2**64 - 1), (4,)]

    for zone in ("0", "+00:00"):
        rows = f"2024-05-12 00:00:01.500000{zone},30,4\r\n2024-05-12 00:00:02.000000{zone},20,0\r\n"
        trace = read(tmp_path, "TIMESTAMP,ContextTokens,GeneratedTokens\r\n" + rows)
        assert (times_ms(trace), list(trace.prompt_tokens), trace.blocks) == (
            [0, 500],
            [30, 20],
            (),
        )

    header = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Log Type\n"
    trace = read(
        tmp_path, header + "5,a,2,M,10,0,API log\n7,,3,M,20,2,API log\n9,,1,M,30,3,API log"
    )
    assert (times_ms(trace), list(trace.output_tokens)) == ([0, 2000], [2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no times"),
        ("time\n", "no column of times"),
        ("latency,status\n0.2,200\n", "Name one `timestamp`"),
        ("gap\n0.2\n0.1\n", "line 1"),
        ('Title\ntime,x\n\n1,"a\nb"\nsoon,c\n', "line 6: 'soon' is not a time"),
        ("time,x\n,a\n1,b\n", "line 2: '' is not a time"),
        ('time,x\n1,a\n2,"b\n3,c\n', "line 3 is not CSV"),
        ("time,x\n1,a\n#N/A,b\n", "line 3: '#N/A'"),
        ("time\n46085.416678\n46085.5\n", "line 2: .* spreadsheet's date"),
        ("timestamp\n1.76986E+12\n1.76986E+12\n", "line 2: .* was rounded"),
        ("timestamp\n20260131120000\n20260131120001\n", "line 2: .* no separators"),
        ("timestamp,time\n2026-01-31 12:00:01 CET,0.011\n", "line 2: .*CET' is not a time"),
        ("timestamp,input_length,output_length\n0.0,9,9\n0.5,9,9\n", "line 3: .*`timestamp_s`"),
        ("1\n2\nnan\n", "line 3"),
        ("1\n" * 30_000 + "1e400\n", "line 30,001"),
        ('{"t": 1}\n\n{"t": 2\n', "line 3 is not valid JSON"),
        ('{"t": 1}\n{"u": 2}\n', "line 2 has no 't'"),
        ('{"t": 1}\n{"t": true}\n', "line 2: 'True' is not a time"),
        ('{"t": 1}\n' + "[" * 100_000, "line 2 is not valid JSON"),
        ("[1, null]", "item 2"),
        (f"a - - [01/Jan/2026:00:00:00 +0000] {REST}\ncut off\n", "line 2: 'cut off'"),
        ("time\n2026-01-01T00:00:00Z\n2026-01-01T00:00:01\n", "line 3: .* having a zone"),
        ("time\n2026-02-28 00:00:00\n2026-02-30 00:00:00\n", "line 3"),
        ("time\n1/2/2026 23:59:59\n2/2/2026 00:00:01\n", "line 3: .* the day or the month first"),
        ("time\n23:59:59\n00:00:01\n", "passes midnight"),
        ("time;x\n1,250;a\n2,500;b\n", "line 2: .* thousands or for decimals"),
        ("time\n1767225600\n0\n1767225601\n", "line 3 and line 4 .* 400 days"),
        ("0\n200000\n", "--speed 3 or more"),
        ("time,input_tokens,output_tokens\n1,2,3\n2,-1,3\n", "line 3: '-1' is not a number of tok"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_limits_and_damage(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="line 2 is over the limit of 16 MiB"):
        read(tmp_path, "1\n" + "2" * 2 * logs.LINE_CHARACTERS)
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path, gzip.compress(b"1\n2\n" * 99)[:-9], name="t.gz")
    with pytest.raises(InputError, match="--speed is 0"):
        read(tmp_path, "1\n2\n", 0)
    monkeypatch.setattr(arrivals, "MOST_REQUESTS", 2)
    with pytest.raises(InputError, match="limit of 2 requests"):
        read(tmp_path, "1\n2\n3\n")


@pytest.mark.parametrize(("rps", "seconds"), [(0.5, 100_000), (10, 3600), (300, 100)])
def test_chance_is_no_peak_but_a_short_burst_is(tmp_path, rps, seconds):
    rng, path = np.random.default_rng(1), tmp_path / "t.csv"
    steady = rng.uniform(0, seconds, round(rps * seconds))
    np.savetxt(path, steady, "%.6f")
    found = replays.traffic(path, None)
    assert found.peak_rps == pytest.approx(rps, rel=0.01)
    assert (sum(found.counts), hash(found)) == (len(steady), hash(replays.traffic(path, 1)))

    np.savetxt(path, np.append(steady, rng.uniform(52, 59, 7 * 600)), "%.6f")
    found = replays.traffic(path, None)
    assert found.peak_rps == pytest.approx(600 + rps, rel=0.08)
    assert found.peak_s <= 7


@pytest.mark.parametrize(
    "text",
    [
        "time,rps\n0,10\n1,20\n",
        "timestamp;Requests per second\n2026-01-01 00:00;10,5\n2026-01-01 00:01;20\n",
        "timestamp,route,count\n1700000000,/a,300\n1700000060,/a,900\n",
        "timestamp,service,status,count\n1700000000,a,200,300\n1700000060,a,200,900\n",
        "@timestamp per minute,Count of records\n2026-01-01 00:00,6000\n2026-01-01 00:01,6000\n",
        '{"ts": 0, "qps": 10}\n{"ts": 1, "qps": 20}\n',
    ],
)
def test_a_table_of_rates_is_not_taken_for_one_request_a_line(text, tmp_path):
    (tmp_path / "rates").write_text(text)
    with pytest.raises(InputError, match="seems to count requests"):
        replays.traffic(tmp_path / "rates", None)


def test_a_rate_among_many_columns_describes_one_request(tmp_path):
    (tmp_path / "log").write_text("time,user,item,rate\n0,a,b,3\n1,a,c,9\n")
    assert replays.read(tmp_path / "log", None).replay.count == 2
