"""Which deployment `export` takes from a run."""

from dataclasses import replace

import pytest
import yaml
from support import records

from servemark import InputError
from servemark.analysis.choice import choose
from servemark.experiment.keeping import Needs
from servemark.measure import replays
from servemark.records.load import Load
from servemark.records.measured import Capacity, Contention, Trial, Usage
from servemark.records.objective import Objective
from servemark.records.planned import Sizing
from servemark.records.variants import Fidelity
from servemark.results import overview_of
from servemark.shipping import manifests
from servemark.shipping.shipment import Shipment

SLOW, FAST = [100, 101, 99], [200, 202, 198]


def analysed(*groups, **keys):
    run = records.run(*groups)
    return overview_of(replace(run, experiment=replace(run.experiment, **keys)))


def measured(name, rates, **keys):
    return records.trials(records.setup(name, **keys), rates)


def test_a_plain_run_gives_its_clearly_fastest_exact_deployment():
    overview = analysed(
        measured("slow", SLOW),
        measured("fast", SLOW),
        measured("fast", FAST, protocol="oip-grpc"),
        measured("rough", [900] * 3, variant="onnx-int8"),
        measured("theirs", [900] * 3, stack="endpoint", url="grpc://127.0.0.1:1"),
        variants=(Fidelity("onnx-int8", "lossy", loss=0.01),),
    )
    assert choose(overview, None).name == choose(overview, "fast").name == "fast over oip-grpc"
    assert choose(overview, "fast over clustering-grpc").why == "You named it."
    with pytest.raises(InputError, match="a server of your own"):
        choose(overview, "theirs")


@pytest.mark.parametrize(
    ("rates", "load"), [([90, 100, 115], None), (FAST, Load(None, rate=200.0, duration_s=1.0))]
)
def test_a_tie_or_a_set_rate_decides_nothing(rates, load):
    overview = analysed(measured("a", SLOW, load=load), measured("b", rates, load=load))
    with pytest.raises(InputError, match="--deployment:\n  a over clustering-grpc\n  b over"):
        choose(overview, None)


@pytest.mark.parametrize(("others", "replicas", "target"), [(0, 8, 56), (0.5, 1, 70)])
def test_the_manifests_are_sized_by_a_search_unless_the_machine_was_busy(others, replicas, target):
    facts = {
        "capacity": Capacity(1000, "server", "", ()),
        "contention": Contention(1, 0, 0, others, 0),
        "usage": (Usage(0, 0, 400 << 20), Usage(1, 1.6, 400 << 20)),
    }
    trials = records.trials(replace(records.setup("a", cores=2), study="capacity"), FAST)
    searches = [replace(it, **facts) for it in trials]
    overview = analysed(searches, objective=Objective(99, 50), sizing=Sizing(5000))
    shipment = Shipment(overview.run, choose(overview, None), "0" * 64, Needs("3.11", None, "", ""))
    text = manifests.kubernetes(shipment)
    deployment, _, autoscaler = (it["spec"] for it in yaml.safe_load_all(text))
    assert deployment["replicas"] == autoscaler["minReplicas"] == replicas
    assert autoscaler["metrics"][0]["resource"]["target"]["averageUtilization"] == target
    [container] = deployment["template"]["spec"]["containers"]
    assert container["resources"]["requests"] == {"cpu": "2", "memory": "532Mi"}
    assert ("placeholders" in text) == bool(others)


def shipped(overview, name=None):
    return Shipment(overview.run, choose(overview, name), "0" * 64, Needs("3.11", None, "", ""))


def searches():
    trials = records.trials(replace(records.setup("a"), study="capacity"), FAST)
    return [replace(it, capacity=Capacity(1000, "server", "", ())) for it in trials]


def test_a_deployment_that_crashed_once_sizes_nothing():
    *sound, last = searches()
    crashed = Trial(last.setup, last.repetition, "failed", "the server was killed")
    overview = analysed([*sound, crashed], objective=Objective(99, 50), sizing=Sizing(5000))
    chosen = choose(overview, "a")
    assert (chosen.doubt, chosen.replicas) == ("it failed in some of its trials", None)


def test_the_autoscaler_reaches_the_peak_of_a_trace(tmp_path):
    (trace := tmp_path / "t.csv").write_text("\n".join(str(n / 6500) for n in range(13_000)))
    sizing = Sizing(traffic=replays.traffic(trace, None))
    text = manifests.kubernetes(
        shipped(analysed(searches(), objective=Objective(99, 50), sizing=sizing))
    )
    assert list(yaml.safe_load_all(text))[-1]["spec"]["maxReplicas"] == 10


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("fraud_30d.joblib", "fraud-30d"),
        ("2025 Churn.onnx", "model-2025-churn"),
        ("模型.pt", "model"),
    ],
)
def test_a_models_numbers_stay_in_its_name(model, name):
    assert shipped(analysed(measured("a", FAST), model=model)).slug == name
