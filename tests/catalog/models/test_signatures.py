"""Signatures as they really are, in a model's file."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.tables import save_graph, shown

from servemark.catalog.models import open_model
from servemark.core.errors import InputError
from servemark.measure import pool

ROWS = np.arange(12.0).reshape(3, 4)
SENTENCES = [[1, 2, 3], [4], [5, 6]]


def opened(text, folder, data=None):
    return open_model(str(save_graph(text, folder / "m.onnx")), data and folder / data)


def asked(model, batch=1):
    drawn = pool.answered(model, model.data, model.fixed_batch or batch, 3, 0)
    return drawn.inputs, [next(iter(it.values())).tolist() for it in drawn.answers]


@pytest.mark.parametrize(("declared", "shape"), [("float", ()), ("float[1]", (1,))])
def test_a_scalar_goes_once_in_each_request(tmp_path, declared, shape):
    text = f"g (float[n,4] x, {declared} t) => (float[n,4] y) {{y = Mul(x, t)}}"
    inputs, _ = asked(opened(text, tmp_path), batch=5)
    assert {(it["x"].shape, it["t"].shape) for it in inputs} == {((5, 4), shape)}

    np.savez(tmp_path / "d.npz", x=ROWS, t=2)
    (tmp_path / "d.json").write_text(json.dumps({"x": ROWS.tolist(), "t": 2}))
    (tmp_path / "d.csv").write_text("t,a,b,c,d\n2,0,1,2,3\n2,4,5,6,7\n2,8,9,10,11\n")
    for name in ("d.npz", "d.json", "d.csv"):
        assert asked(opened(text, tmp_path, name))[1] == (2 * ROWS[:, None]).tolist()

    np.save(tmp_path / "d.npy", ROWS)
    model = opened(text, tmp_path, "d.npy")
    assert asked(model)[1] == ROWS[:, None].tolist()
    assert "'t', so it is sent as 1" in model.notice


def test_inputs_with_no_batch_axis_keep_their_declared_shapes(tmp_path):
    text = (
        "g (float[3,8,8] image, float[1] threshold) => (bool[3,8,8] y) {y = Less(image, threshold)}"
    )
    (tmp_path / "photos").mkdir()
    for shade in (0, 255):
        Image.new("L", (9, 9), shade).save(tmp_path / f"photos/{shade}.png")
    for data in (None, "photos"):
        model = opened(text, tmp_path, data)
        inputs, answers = asked(model)
        assert model.fixed_batch == 1
        assert {(it["image"].shape, it["threshold"].shape) for it in inputs} == {((3, 8, 8), (1,))}
    assert [np.mean(it) for it in answers] == [1, 0]


def test_one_vector_and_one_graph_are_each_a_whole_request(tmp_path):
    np.save(tmp_path / "d.npy", ROWS)
    assert (
        asked(opened("g (float[4] x) => (float[4] y) {y = Neg(x)}", tmp_path, "d.npy"))[1]
        == (-ROWS).tolist()
    )
    np.savez(tmp_path / "d.npz", nodes=ROWS, edges=[2, 0])
    text = "g (float[n,4] nodes, int64[e] edges) => (float[e,4] y) {y = Gather(nodes, edges)}"
    assert asked(opened(text, tmp_path, "d.npz"))[1] == [ROWS[[2, 0]].tolist()]


@pytest.mark.parametrize("name", ["d.json", "d.jsonl", "wrapped.jsonl", "d.parquet"])
def test_rows_of_unequal_length_go_at_their_own_lengths(tmp_path, name):
    (tmp_path / "d.json").write_text(json.dumps(SENTENCES))
    for file, wrap in (("d.jsonl", lambda it: it), ("wrapped.jsonl", lambda it: [it])):
        lines = (json.dumps({"ids": wrap(it), "label": "x"}) for it in SENTENCES)
        (tmp_path / file).write_text("\n".join(lines))
    pq.write_table(pa.table({"ids": SENTENCES}), tmp_path / "d.parquet")
    model = opened("g (int64[n,m] ids) => (int64[n,m] y) {y = Identity(ids)}", tmp_path, name)
    assert asked(model)[1] == [[it] for it in SENTENCES]
    for batch in asked(model, batch=2)[1]:
        assert all([token for token in row if token] in SENTENCES for row in batch)
        assert any(row[-1] for row in batch)
    assert {len(row) for row in model.sample(30, 0)["ids"]} == {1, 2, 3}
    assert len(model.data.digest) == 64


def test_a_function_takes_rows_of_unequal_length_and_a_scalar(tmp_path):
    (tmp_path / "f.py").write_text("def predict(ids, k): return ids.sum(1) * k")
    (tmp_path / "d.json").write_text(json.dumps({"ids": SENTENCES, "k": [10]}))
    model = open_model(f"{tmp_path}/f.py", tmp_path / "d.json")
    assert shown(model.signature.inputs) == "ids: int64[n, n], k: int64[1]"
    assert asked(model)[1] == [[60], [40], [110]]


def test_bfloat16_is_served_as_float32_and_judged_by_its_own_precision(tmp_path):
    np.save(tmp_path / "d.npy", [[1.0, 3.14159]])
    model = opened("g (bfloat16[n,2] x) => (bfloat16[n,2] y) {y = Identity(x)}", tmp_path, "d.npy")
    assert shown(model.signature.inputs + model.signature.outputs) == (
        "x: float32[n, 2], y: float32[n, 2]"
    )
    assert asked(model)[1] == [[[1, 3.140625]]]
    right = {"y": np.float32([[1, 3.140625]])}
    assert model.compare({}, right, {"y": np.float32([[1, 3.15625]])}) is None
    assert model.compare({}, right, {"y": np.float32([[1, 3.3]])})


def test_a_gap_cannot_go_into_whole_numbers(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n1,2\n3,NA\n")
    with pytest.raises(InputError, match="row 3, column 'b' holds 'NA', a missing value"):
        opened("g (int64[n,2] x) => (int64[n,2] y) {y = Neg(x)}", tmp_path, "d.csv")
