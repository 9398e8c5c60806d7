import numpy as np
import pytest
from support.hosted import load

from servemark.catalog.models import BUILT_IN, exporting, kmeans, open_model
from servemark.codec import BadInputError
from servemark.core.errors import ServemarkError
from servemark.experiment import deploying, provisioning
from servemark.records.planned import Deployment

RUNTIMES = ["sklearn", "linfa", "numba", "onnxruntime"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_opening_fetches_nothing_and_samples_follow_the_signature(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path))
    opened = open_model(name)
    for model in filter(None, [opened, opened.as_image]):
        [spec] = model.signature.inputs
        first, same, other = (model.sample(3, seed)[spec.name] for seed in (1, 1, 2))
        assert first.shape == (3, *spec.shape[1:])
        assert first.dtype == (object if spec.dtype == "bytes" else spec.dtype)
        assert np.array_equal(first, same)
        assert not np.array_equal(first, other)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_runtime_gives_the_reference_clusters(runtime, tmp_path):
    model = open_model("kmeans")
    inputs = model.sample(2000, 3)
    # As a binary request holds them: read-only, and after a header of any length.
    wire = np.frombuffer(b"{}\n" + inputs["features"].tobytes(), offset=3).reshape(-1, 2)
    answer = load(model, runtime, tmp_path)({"features": wire})["cluster_index"]
    assert answer.dtype == np.int32
    assert answer.tolist() == model.reference([inputs])[0]["cluster_index"].tolist()


def test_the_graph_export_is_accurate_far_from_the_origin(tmp_path):
    model = kmeans.of_centroids("far", 1e8 + np.random.default_rng(0).normal(size=(50, 3)))
    inputs = model.sample(2000, 0)
    answer = load(model, "onnxruntime", tmp_path)(inputs)["cluster_index"]
    assert answer.tolist() == model.reference([inputs])[0]["cluster_index"].tolist()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"rows": np.ones((1, 2))}, r"takes inputs \['features'\], not \['rows'\]"),
        ({"features": np.ones((1, 3))}, r"shape \[1, 3\], but the model takes \[-1, 2\]"),
        ({"features": np.ones(2)}, r"shape \[2\]"),
        ({"features": np.ones((0, 2))}, "no rows"),
        ({"features": np.ones((1, 2), np.float32)}, "is float32, but the model takes float64"),
        ({"features": np.array([[1, 2], [3, np.nan]])}, "observation 1 holds NaN"),
    ],
)
def test_bad_input_is_the_callers_fault(inputs, message, tmp_path):
    with pytest.raises(BadInputError, match=message):
        load(open_model("kmeans"), "linfa", tmp_path)(inputs)


def test_a_gpu_that_cannot_be_used_is_an_error(tmp_path):
    with pytest.raises(RuntimeError, match="cannot use a GPU"):
        load(open_model("kmeans"), "onnxruntime", tmp_path, device="cuda")


def test_the_checksum_depends_on_every_value(tmp_path):
    model = open_model("checksum")
    predict, inputs = load(model, "python", tmp_path), model.sample(5, 0)
    [right] = model.reference([inputs])
    assert model.compare(inputs, right, predict(inputs)) is None
    assert predict({"values": np.float32([[1, 0, 0, 0]])})["checksum"].tolist() == [0x3F800000]
    for index in range(20):
        values = inputs["values"].copy()
        values.flat[index] = np.nextafter(values.flat[index], np.float32(9))
        assert model.compare(inputs, right, predict({"values": values}))


def test_resnet_holds_the_top_class_but_survives_a_near_tie():
    def verdict(right, given):
        tensors = ({"logits": np.float32([it])} for it in (right, given))
        return open_model("resnet18").compare({}, *tensors)

    assert verdict([5, 4.99, 0], [4.99, 5, 0.01]) is None
    assert "class 0, but the server said 1" in verdict([5, 4.92, 0], [4.955, 4.965, 0])
    assert "off by 1" in verdict([5, 4, 0], [5, 4, 1])
    assert verdict([5, 4, 0], [np.nan, 4, 0])


def test_an_export_is_cached_only_when_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path / "cache"))
    source = tmp_path / "centroids.npy"
    with pytest.raises(ServemarkError, match="No such file"):
        exporting.cached_export("centroids", "onnx", lambda: source)
    np.save(source, np.eye(2))
    made = exporting.cached_export("centroids", "onnx", lambda: source)
    source.unlink()
    assert exporting.cached_export("centroids", "onnx", lambda: source) == made
    assert made.stat().st_size
    assert not list(made.parent.parent.glob("*partial*"))


def test_the_in_process_timer_reports_the_models_own_time(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef predict(x):\n time.sleep(0.01)\n return x")
    np.save(tmp_path / "x.npy", np.ones((2, 2)))
    model = open_model(f"{tmp_path}/slow.py:predict", tmp_path / "x.npy")
    artifacts, inputs = provisioning.Artifacts(model, tmp_path), [model.sample(1, 0)]
    deployment = Deployment("it", "fastapi", "python")
    assert 10 <= deploying.time_alone(deployment, artifacts, inputs, (), None) < 5000
