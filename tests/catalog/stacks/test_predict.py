"""`POST /predict`, which both of our REST servers answer alike."""

import contextlib
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import graphs
from support.tables import save_graph

from servemark.catalog.models import open_model
from servemark.core.tensors import Column, TensorSpec
from servemark.data.fitting import MatrixSpec

TABLE = graphs.identity(
    MatrixSpec("features", "float64", (-1, 2), ("monthly fee", "age"), gaps=True),
    TensorSpec("plan", "str", (-1,), gaps=True, filler="none"),
    TensorSpec("zone", "int8", (-1, 1)),
    TensorSpec("left", "bool", (-1,)),
    TensorSpec("history", "float32", (-1, -1)),
)
ONE = {"monthly fee": 0.1, "age": 41, "plan": 'żó"', "zone": 3, "left": True, "history": [1.5, 2]}


@pytest.fixture(scope="module", params=["tonic", "fastapi"])
def stack(request):
    return request.param


@contextlib.contextmanager
def predicting(stack, model, folder):
    with graphs.running(stack, model, folder) as server:
        yield partial(graphs.ask, server.endpoint("oip-json").port, "/predict")


@pytest.fixture(scope="module")
def predict(stack, tmp_path_factory):
    with predicting(stack, TABLE, tmp_path_factory.mktemp(stack)) as ask:
        yield ask


def test_a_record_is_answered_as_a_list_of_one(predict):
    expected = {
        "features_out": [[0.1, 41]],
        "plan_out": ['żó"'],
        "zone_out": [[3]],
        "left_out": [True],
        "history_out": [[1.5, 2]],
    }
    assert predict(ONE) == predict([ONE]) == (200, expected)


def test_records_may_differ_in_order_gaps_and_further_keys(predict):
    gaps = {**ONE, "age": None, "plan": None, "history": [None, -math.inf], "id": {"a": [1]}}
    whole = {"features": [7, 8], "plan": "", "zone": [2.0], "left": 0, "history": [0, 1e300]}
    assert predict([dict(reversed(gaps.items())), whole]) == (
        200,
        {
            "features_out": [[0.1, None], [7, 8]],
            "plan_out": ["none", "none"],
            "zone_out": [[3], [2]],
            "left_out": [True, False],
            "history_out": [[None, -math.inf], [0, math.inf]],
        },
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": ...}, "age is absent; give null if it is missing"),
        ({"age": "41"}, "age: it holds text, but the model takes FP64"),
        ({"age": [41]}, "age: it holds a list or an object, but the model takes FP64"),
        ({"plan": 7}, "plan: it holds 7, but the model takes text"),
        ({"zone": None}, "zone: it holds null, but the model takes INT8"),
        ({"zone": 128}, "zone: it holds 128, but the model takes INT8"),
        ({"zone": 1.5}, "zone: it holds 1.5, but the model takes INT8"),
        ({"zone": [1, 2]}, "zone: it has shape [2], but the model takes [1]"),
        ({"left": 2}, "left: it holds 2, but the model takes BOOL"),
        ({"history": [1]}, "history: it has shape [1], but the first record's has [2]"),
        ({"history": [1, [2]]}, "history: its lists differ in length or depth"),
        ({"features": [1, 2]}, "monthly fee is given twice"),
    ],
)
def test_a_refusal_names_the_record_and_the_key(predict, change, words):
    wrong = {key: value for key, value in {**ONE, **change}.items() if value is not ...}
    assert predict([ONE, wrong]) == (400, {"error": f"record 1: {words}"})


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"7", b"[7]", b"[[]]", b'{"age": 1', b"\xff", b"[" * 100_000]
)
def test_what_holds_no_records_is_refused(predict, body):
    status, reply = predict(body)
    assert status == 400 and reply["error"]
    assert predict(ONE)[0] == 200


def test_a_model_with_no_batch_axis_gets_one_record_at_a_time(stack, tmp_path):
    model = graphs.from_text(
        [
            TensorSpec("x", "float32", (3,), per_row=False),
            TensorSpec("k", "float32", (), per_row=False),
        ],
        [TensorSpec("y", "float32", (3,), per_row=False), TensorSpec("most", "float32", (1,))],
        "g (float[3] x, float k) => (float[3] y, float most) "
        "{ y = Mul(x, k) most = ReduceMax<keepdims = 0>(y) }",
    )
    with predicting(stack, model, tmp_path) as predict:
        reply = predict([{"x": [1, 2, 3], "k": 2}, {"x": [1, 0, 0], "k": 5}])
    assert reply == (200, {"y": [[2, 4, 6], [5, 0, 0]], "most": [6, 5]})


def test_a_matrix_of_text_and_numbers_takes_plain_numbers(stack, tmp_path):
    fitted = (Column(held_as="number"), Column())
    model = graphs.identity(TensorSpec("features", "str", (-1, 2), gaps=True, fitted=fitted))
    with predicting(stack, model, tmp_path) as predict:
        reply = predict([{"features": [it, "pro"]} for it in (41, 0.5, None)])
    assert reply == (200, {"features_out": [["41", "pro"], ["0.5", "pro"], ["", "pro"]]})


def test_a_matrix_without_names_takes_those_of_the_users_table(stack, tmp_path):
    text = "g (float[n, 2] X) => (float[n, 2] y, float[2] top) "
    text += "{ y = Neg(X) top = ReduceMax<axes = [0], keepdims = 0>(X) }"
    pd.DataFrame(np.arange(40).reshape(20, 2), columns=["a", "b"]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    model = open_model(str(save_graph(text, tmp_path / "m.onnx")), tmp_path / "rows.csv")
    with predicting(stack, model, tmp_path) as predict:
        expected = (200, {"y": [[-1, -2]], "top": [[1, 2]]})
        assert predict({"b": 2, "a": 1}) == predict({"X": [1, 2]}) == expected
        status, reply = predict([{"X": [1, 2]}] * 3)
    assert (status, reply["error"]) == (400, "top has no row for each record; send one at a time")
