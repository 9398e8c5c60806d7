"""The answers that a run stores, and what `compare` makes of them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from pydantic import TypeAdapter
from support import cli, records

import servemark
from servemark.analysis.gate import AnswerChange
from servemark.catalog.models import open_model
from servemark.data import Dataset
from servemark.experiment import answers
from servemark.records import store
from servemark.records.answers import Answers

ROWS = np.random.default_rng(0).random((400, 4), np.float32)
OLD_FOLDER = Path(__file__).parents[1] / "fixtures/format-1/results"


def asked(predict, rows=ROWS, **fields):
    """As they come back from the store."""

    def reference(inputs):
        return [predict(tensors["values"]) for tensors in inputs]

    model = replace(open_model("checksum"), reference=reference, **fields)
    made, codec = answers.of_model(model, Dataset({"values": rows}), 1000), TypeAdapter(Answers)
    return codec.validate_json(codec.dump_json(made))


def scores(edge):
    def predict(x):
        first = 0.5 + (x[:, 0] - edge) / 2
        return {"p": np.c_[first, 1 - first]}

    return predict


def test_of_a_classifier_the_top_class_counts():
    found = answers.change(asked(scores(0.5)), asked(scores(0.7)))
    flipped = np.count_nonzero((ROWS[:, 0] > 0.5) & (ROWS[:, 0] < 0.7))
    assert found == AnswerChange(400, flipped, 400 - flipped, None)


@pytest.mark.parametrize(
    ("predict", "sameness", "share"),
    [
        (lambda x: {"y": x * 1.0001}, {}, 0),
        (lambda x: {"y": x * 1.01}, {}, 1),
        (lambda x: {"y": x * 1.01}, {"coarse": True}, 0),
        (lambda x: {"y": x[:, :3]}, {}, 1),
        (lambda x: {"z": x}, {}, 1),
        (lambda x: {"y": x.astype(str).astype(object)}, {}, 1),
    ],
)
def test_other_numbers_are_judged_by_the_models_tolerance(predict, sameness, share):
    before = asked(lambda x: {"y": x}, sameness=sameness)
    assert answers.change(before, asked(predict)).share == share


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0)
    )
)
def test_any_answer_is_the_same_as_itself(array):
    texts = np.array([["é\0", None, b"\xff"]], object)
    with np.errstate(all="ignore"):
        same = asked(lambda _: {"y": array, "texts": texts}, ROWS[:2])
        assert answers.change(same, same) == AnswerChange(2, 0, 0, None)


def test_only_the_same_rows_are_compared():
    def echo(x):
        return {"y": x}

    before = asked(echo)
    assert answers.change(before, asked(echo, ROWS[::-1][:300])) == AnswerChange(300, 0, 0, None)
    assert "share only 0 of 400" in answers.change(before, asked(echo, ROWS + 1)).obstacle
    assert "differently" in answers.change(before, asked(echo, repeatable=False)).obstacle


def test_the_sample_is_bounded_and_comes_from_the_whole_file():
    rows = np.repeat(np.arange(10_000, dtype=np.float32), 4).reshape(-1, 4)
    before, later = (asked(lambda x, n=n: {"y": x[:, 0] >= n}, rows) for n in (5000, 10_000))
    assert len(before.rows) == answers.MOST_ROWS
    assert answers.change(before, later).share == pytest.approx(0.5, abs=0.07)
    large = asked(lambda _: {"y": np.zeros((1, 10_000))})
    assert 0 < sum(len(row["y"].values) for row in large.rows.values()) <= answers.MOST_BYTES


def test_a_model_with_a_fixed_batch_is_counted_by_rows():
    before, later = (asked(lambda x, n=n: {"y": x[:, 0] > n}, fixed_batch=8) for n in (0.9, 1))
    assert answers.change(before, later).share == pytest.approx(0.1, abs=0.05)


def write_experiment(folder):
    (folder / "rows.csv").write_text("a,b\n" + "".join(f"{n},0.5\n" for n in range(200)))
    (folder / "experiment.toml").write_text(
        'model = "scoring.py:predict"\ndata = "rows.csv"\nrepeat = 1\n'
        '[load]\nconcurrency = 1\nduration = "200ms"\nwarmup = 0\n'
        '[[deployment]]\nstack = "fastapi"\nprotocol = "oip-json"\n'
    )


def test_a_function_that_labels_rows_otherwise_is_reported_and_can_fail_the_gate(tmp_path):
    write_experiment(tmp_path)
    for name, edge in (("base", 13), ("new", 187)):
        (tmp_path / "scoring.py").write_text(f"def predict(x):\n    return (x[:, 0] >= {edge}) * 1")
        servemark.run(tmp_path / "experiment.toml", out=tmp_path / name, quiet=True)
    kept = store.read(tmp_path / "new")
    servemark.run(tmp_path / "experiment.toml", out=tmp_path / "new", quiet=True)
    assert store.read(tmp_path / "new") == kept

    folders = tmp_path / "base", tmp_path / "new"
    assert "changed for 87% of the rows (174 of 200)" in cli.run("compare", *folders).stdout
    shown = cli.run("compare", *folders, "--max-loss", "1%", "--format", "json", status=1).stdout
    assert json.loads(shown)["answers"]["share"] == 0.87


def test_a_changed_variant_is_found_beside_an_unchanged_original(tmp_path):
    write_experiment(tmp_path)
    code = "def predict(x):\n    return (x[:, 0] >= {}) * 1"
    (tmp_path / "scoring.py").write_text(code.format(10))
    for name, edge in (("base", 10), ("new", 40)):
        (tmp_path / "mine.py").write_text(code.format(edge))
        variants = ["original", f"mine={tmp_path / 'mine.py'}:predict"]
        servemark.run(tmp_path / "experiment.toml", variant=variants, out=tmp_path / name)
    shown = cli.run("compare", tmp_path / "base", tmp_path / "new", "--max-loss", "0%", status=1)
    assert "mine variant's answers changed for 15% of the rows" in shown.stdout


def test_an_older_folder_compares_but_cannot_meet_a_max_loss():
    assert "answers could not be compared" in cli.run("compare", OLD_FOLDER, OLD_FOLDER).stdout
    shown = cli.run("compare", OLD_FOLDER, OLD_FOLDER, "--max-loss", "5%", status=1).stdout
    assert shown.startswith("### Failed: answers not compared")


def test_answers_alone_do_not_claim_a_folder(tmp_path):
    made = records.run([])
    with store.writing(tmp_path, made.experiment, made.machine) as writer:
        writer.save_answers(asked(scores(0.5)))
    with store.writing(tmp_path, replace(made.experiment, seed=1), made.machine, reuse_empty=True):
        assert store.read(tmp_path).answers is None
