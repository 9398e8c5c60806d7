"""A report says what was done, and makes up nothing about it."""

from dataclasses import replace

import pytest
from support.records import run, setup, trials

from servemark import results
from servemark.analysis import gate
from servemark.analysis.judging import Limits
from servemark.records import store
from servemark.records.load import Load
from servemark.records.measured import Capacity, Probe
from servemark.records.objective import Objective
from servemark.report import export, markdown


def shown(overview):
    return markdown.render(results.document(overview))


def stored_load(folder, payload):
    endpoint = setup("http://a", "http", stack="endpoint", runtime="unknown", url="http://a")
    made = run(trials(replace(endpoint, payload=payload), [900, 910]))
    with store.writing(folder, replace(made.experiment, model="unknown"), made.machine) as writer:
        for trial in made.trials:
            writer.save(trial)
    return results.overview(folder)


@pytest.mark.parametrize("payload", ["body", "tensor"])
def test_a_plain_body_has_no_rows_and_its_server_no_settings(tmp_path, payload):
    overview = stored_load(tmp_path / "one", payload)
    assert [
        word for word in ("row", "tensor", "runtime", "workers") if word in shown(overview)
    ] == []
    trial = export.as_json(overview)["trials"][0]
    assert [trial[key] for key in ("payload", "runtime", "cores")] == ["body", None, None]
    compared = gate.compare(overview, stored_load(tmp_path / "new", "body"), Limits(0.1))
    assert {change.name for change in compared.changes} == {"endpoint, http, concurrency 64"}


def test_a_variant_is_named_unless_it_is_the_original():
    original = results.overview_of(run(trials(setup("a"), [900])))
    converted = results.overview_of(run(trials(setup("a", variant="onnx"), [900])))
    assert "variant" not in shown(original)
    assert "| variant | onnx |" in shown(converted)
    assert export.as_json(original)["trials"][0]["variant"] == "original"


def test_a_search_shows_the_timeout_that_its_probes_had():
    [trial] = trials(replace(setup("a", load=Load(timeout_s=20.0)), study="capacity"), [900])
    probe = Probe(Load(rate=900.0, timeout_s=60.0), trial.measurements[0], 0, "passed")
    made = run([replace(trial, capacity=Capacity(900, "server", "", (probe,)))])
    made = replace(made, experiment=replace(made.experiment, objective=Objective(99, 30_000)))
    assert "| timeout | 60 s |" in shown(results.overview_of(made))


def test_a_protocol_and_a_stack_that_the_catalogue_lacks_still_report():
    groups = (trials(setup("a", name, stack="gone"), [900, 910]) for name in ("x-grpc", "x-json"))
    assert [f.kind for f in results.overview_of(run(*groups)).findings] == ["throughput", "errors"]
