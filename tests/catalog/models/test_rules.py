"""The parts of a user's model that need no runtime: comparing, sampling, and requirements."""

import numpy as np
import pytest

from servemark.catalog.models import batch_effect, from_signature, requirements, samples
from servemark.catalog.models.comparison import compare
from servemark.catalog.runtimes import RUNTIMES
from servemark.core.errors import InputError
from servemark.core.tensors import Signature, TensorSpec


def verdict(right, given):
    tensors = ({name: np.array(value) for name, value in it.items()} for it in (right, given))
    return compare({}, *tensors)


def test_floats_may_differ_by_rounding_only():
    assert verdict({"y": [[10.0, 0.0]]}, {"y": [[10.001, 0.001]]}) is None
    assert verdict({"y": [np.nan, np.inf]}, {"y": [np.nan, np.inf]}) is None
    assert "y[0, 1] should be 0.0, but the server said 0.5" in verdict(
        {"y": [[10.0, 0.0]]}, {"y": [[10.0, 0.5]]}
    )
    assert verdict({"y": [1e6, 1.0]}, {"y": [1e6, 2.0]})
    assert verdict({"y": [1.0]}, {"y": [np.nan]})
    assert verdict({"y": [1.0]}, {"y": ["1.0"]})


def test_a_label_may_differ_only_in_a_near_tie():
    scores = [[0.45001, 0.44999, 0.1]]
    right = {"label": [0], "scores": scores}
    assert verdict(right, {"label": [1], "scores": scores}) is None
    for wrong in (2, 3, -2):
        assert verdict(right, {"label": [wrong], "scores": scores})


def test_text_is_the_same_as_its_bytes():
    right = {"y": np.array(["é"], object)}
    assert verdict(right, {"y": np.array(["é".encode()], object)}) is None
    assert verdict(right, {"y": np.array(["e"], object)})


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64", "bool", "str", "bytes"])
def test_a_remote_model_gets_inputs_of_its_signature(dtype):
    model = from_signature("m", Signature((TensorSpec("x", dtype, (4, 2, -1)),), ()))
    first, second = (model.sample(4, seed)["x"] for seed in (0, 1))
    assert first.shape == (4, 2, samples.FREE_SIZE)
    assert type(first.flat[0]).__name__ == dtype
    assert not np.array_equal(first, second)
    assert (model.fixed_batch, model.reference([{}, {}])) == (4, [{}, {}])


def test_samples_like_the_data_are_new_but_keep_its_categories_and_range():
    data = np.float32([[0.0, 1], [0.5, 2], [0.75, 7]])
    drawn = samples.like({"x": data})(200, 1)["x"]
    assert len(np.unique(np.concatenate([data, drawn]), axis=0)) > 190
    assert set(drawn[:, 1]) == {1, 2, 7}
    assert 0 <= drawn[:, 0].min() <= drawn[:, 0].max() <= 0.75


def test_samples_like_tokens_or_prose_are_new():
    tokens = samples.like({"x": np.arange(100).reshape(5, 20)})(50, 1)["x"]
    assert len(np.unique(tokens, axis=0)) == 50
    prose = np.array(["the film was very good indeed", "what a dull and slow story"], object)
    assert len(set(samples.like({"x": prose})(50, 1)["x"])) == 50


def test_requirements_come_from_specifiers_and_files(tmp_path):
    (tmp_path / "base.txt").write_text("scipy>=1  # why\n-r all.txt\n")
    (tmp_path / "all.txt").write_text("# top\n\n-r base.txt\nsix==1.17.0 \\\n  --hash=sha256:ab\n")
    given = [str(tmp_path / "all.txt"), "numpy"]
    assert requirements.expand(given) == ("scipy>=1", "six==1.17.0", "numpy")
    with pytest.raises(InputError, match="not a package specifier"):
        requirements.expand(["--upgrade"])


def test_only_what_is_installed_here_runs_here():
    assert RUNTIMES["sklearn"].runs_here([requirements.pinned("scikit-learn"), "numpy>=1"])
    assert not RUNTIMES["sklearn"].runs_here(["scikit-learn<1"])
    assert not RUNTIMES["onnxruntime"].runs_here(device="cuda")
    assert not RUNTIMES["torch"].runs_here()


def test_a_named_label_may_differ_only_for_one_that_ties_with_it():
    scores = np.array([[0.45001, 0.44999, 0.1]])
    right = {"label": np.array(["cat"], object), "scores": scores}
    for label, same in [("dog", True), ("eel", False), ("ERROR", False)]:
        given = {"label": np.array([label], object), "scores": scores}
        assert (compare({}, right, given, classes=["cat", "dog", "eel"]) is None) == same
        assert compare({}, right, given)


def test_under_batching_a_label_may_flip_but_not_be_invented():
    alone = [{"y": np.array([label])} for label in (0, 1)]
    effect = batch_effect.measure([{}, {}], alone, [[0, 1]], [{"y": np.array([1, 1])}], compare)
    assert effect.changed == 0.5
    assert effect.compare({}, alone[0], alone[1]) is None
    assert "holds -99" in effect.compare({}, alone[0], {"y": np.array([-99])})
