import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.experiments import known, of_kind, study
from support.records import run, setup, trials

from servemark.analysis import usl
from servemark.report import html
from servemark.results import document, overview_of


def test_the_knee_and_the_efficiency_of_a_server_with_known_slots(tmp_path):
    text = 'repeat = 1\n[load]\nconcurrency = [1, 2, 4, 8, 16]\nduration = "1s"\nwarmup = "200ms"'
    report = study(
        tmp_path, text, known("slots", 0.03, slots="{workers}", extra="workers = [2, 4]")
    )
    knees = [finding["text"].partition(":")[0] for finding in of_kind(report, "knee")]
    assert knees == [f"slots (workers {n}) has its knee at concurrency {n}" for n in (2, 4)]
    assert of_kind(report, "scaling")[0]["ratio"] == pytest.approx(2, rel=0.15)


@given(st.floats(10, 1e5), st.floats(0, 0.5), st.floats(0, 0.01))
def test_the_law_is_recovered_from_its_own_points(unit, contention, coherence):
    truth, sizes = usl.Law(unit, contention, coherence, 0), [1, 2, 4, 8, 16]
    law = usl.fit(sizes, [truth.throughput(n) for n in sizes])
    assert (law.unit, law.contention, law.coherence) == pytest.approx(
        (unit, contention, coherence), abs=1e-6
    )


def test_three_points_are_too_few_to_fit():
    assert usl.fit([1, 2, 4], [10, 19, 35]) is None


def test_cores_and_replicas_give_efficiency_and_a_marked_projection():
    law = usl.Law(1000, 0.1, 0.001, 0)
    groups = [
        trials(
            setup(f"s (cores {c}, replicas {r})", cores=c, workers=c, replicas=r),
            [rate, rate * 1.01],
        )
        for c, r in ((1, 1), (2, 1), (4, 1), (4, 2))
        for rate in [law.throughput(c * r)]
    ]
    overview = overview_of(run(*groups))
    *_, largest, projection = (
        f.text for f in overview.findings if f.kind in ("scaling", "projection")
    )
    assert "efficiency of 57%" in largest
    assert "contention 0.100" in projection
    assert "A projection, not a measurement" in projection
    assert "projected" in html.render(document(overview))


def test_client_styles_and_wire_effects_on_our_own_stacks(tmp_path):
    text = (
        'repeat = 1\n[load]\nconcurrency = 4\nduration = "300ms"\nwarmup = 0\n'
        "[clients]\nconnections = 2\ncalls_per_connection = [1, 8]\n"
        '[[deployment]]\nstack = "fastapi"\n[[deployment]]\nstack = "grpcio"'
    )
    report = study(tmp_path, text)
    clients = {
        (t["protocol"], t["concurrency"]): t for t in report["trials"] if t["study"] == "clients"
    }
    assert "cannot multiplex" in clients["oip-json", 16]["reason"]
    for key in (("oip-json", 2), ("oip-grpc", 2), ("oip-grpc", 16)):
        assert (clients[key]["connections"], clients[key]["in_flight"]["peak"]) == (2, key[1])
    assert len(of_kind(report, "clients")) == 3
    [transport], [encoding] = of_kind(report, "transport"), of_kind(report, "encoding")
    assert {transport["subject"], transport["baseline"]} == {"gRPC", "binary REST"}
    assert {encoding["subject"], encoding["baseline"]} == {"binary REST", "JSON REST"}
    for trial in (trial for trial in report["trials"] if trial["status"] == "ok"):
        assert 0 < trial["model_ms"] < trial["latency_ms"]["p50"]
        assert 16 < trial["codec"]["request_bytes"] < trial["bytes_per_request"]["out"]
