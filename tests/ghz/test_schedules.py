import pytest

from servemark.ghz.schedules import load_of
from servemark.ghz.settings import read_settings


def planned(what, start, step, end, each, most, rest):
    parts = {"start": start, "step": step, "end": end, "step-duration": each, "max-duration": most}
    flags = [f"--{what}-{name}={value}" for name, value in parts.items()]
    return load_of(
        read_settings([f"--{what}-schedule={'step' if each else 'line'}", *flags, *rest.split()])
    )


@pytest.mark.parametrize(
    ("shape", "stages"),
    [
        ((10, 20, 40, "2s", 0, "-z 9s"), [(10, 2), (30, 2), (40, 5)]),
        ((10, 20, 40, "2s", 0, "-z 3s"), [(10, 2), (30, 1)]),
        ((10, 20, 15, "2s", "3s", "-z 9s"), [(10, 2), (30, 1), (15, 6)]),
        ((10, 20, 0, "2s", "4s", "-z 1s -x 9s"), [(10, 2), (30, 2), (50, 5)]),
        ((30, -20, 0, 0, 0, "-z 9s"), [(30, 1), (10, 1)]),
        ((30, -20, 15, 0, 0, "-z 3s"), [(30, 1), (15, 2)]),
        ((10, 10, 0, 0, 0, "-n 25"), [(10, 1), (20, 86399)]),
    ],
)
def test_rates(shape, stages):
    assert [(it.start_rps, it.seconds) for it in planned("load", *shape).stages] == stages


@pytest.mark.parametrize(
    ("shape", "levels", "seconds"),
    [
        ((1, 2, 4, "2s", 0, "-z 99s"), [(0, 1), (2, 3), (4, 5)], 99),
        ((1, 1, 9, 0, "1500ms", "-z 9s"), [(0, 1), (1, 2), (2, 9)], 9),
        ((1, 5, 2, 0, "2s", "-z 9s"), [(0, 1), (1, 6)], 9),
        ((5, -3, 0, 0, 0, "-n 99"), [(0, 5), (1, 2), (2, 0)], 2),
        ((1, 5, 0, 0, 0, "-n 10"), [(0, 1), (1, 6), (2, 11)], None),
    ],
)
def test_workers(shape, levels, seconds):
    load = planned("concurrency", *shape)
    assert (list(load.levels), load.duration_s) == (levels, seconds)
    assert load.concurrency == max(level for _, level in levels)


def test_a_schedule_ends_by_time_by_count_or_at_a_rate_of_0(send):
    flags = "--load-schedule step --load-start 100 --load-step-duration 100ms"
    for more, count, ending in [
        ("--load-step 100 -z 300ms", 60, "timeout"),
        ("--load-step 100 -n 25 --duration-stop close", 25, "normal"),
        ("--load-step -50 --load-end 0 -z 30s", 15, "normal"),
    ]:
        report, calls = send("One", f"{flags} {more}")
        assert (report["count"], len(calls), report["endReason"]) == (count, count, ending)


def test_workers_join_and_async_calls_wait_for_none(send):
    flags = "--concurrency-schedule step --concurrency-start 1 --concurrency-step 2 "
    flags += "--concurrency-end 3 --concurrency-step-duration 200ms -n 8"
    for flags, peak in ((flags, 3), ("-n 8 -c 1 --async", 8)):  # noqa: B020
        _, calls = send("One", flags, {"wait_ms": 400})
        assert (len(calls), max(call.beside for call in calls)) == (8, peak)


def test_streams_end_by_count_and_by_time(send):
    data = [{"name": name, "count": 2} for name in "abc"]
    for method in ("Up", "Both"):
        report, [call] = send(method, "-n 1 -e --stream-call-count 5 --stream-interval 20ms", data)
        assert "".join(it["name"] for it in call.messages) == "abcab"
        assert report["fastest"] >= 80e6
        _, [call] = send(method, "-n 1 --stream-interval 9s --stream-call-duration 100ms", data)
        assert len(call.messages) == 1
    assert send("Down", "-n 4", data)[0]["statusCodeDistribution"] == {"OK": 4}
    for flag in ("--stream-call-count 2", "--stream-call-duration 50ms"):
        report, _ = send("Down", f"-n 2 --count-errors {flag}", {"count": 500, "wait_ms": 30})
        assert report["statusCodeDistribution"] == {"Canceled": 2}
        assert report["fastest"] >= 50e6


def test_round_robin_resolves_the_name(send, shop, monkeypatch):
    named = f"dns:///localhost:{shop.address.partition(':')[2]}"
    monkeypatch.setattr(shop, "target", [*shop.target[:-1], named])
    assert len(send("One", "-n 6 --lb-strategy round_robin")[1]) == 6
