"""Losses and scores against known values, the rows that are chosen, and int8."""

from dataclasses import replace

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import r2_score
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from support import tables

from servemark.catalog.models import from_signature, open_model
from servemark.catalog.models.comparison import compare
from servemark.catalog.variants import asking, fidelity, offered, tasks
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Signature, TensorSpec
from servemark.data import Dataset, read_dataset, read_labels
from servemark.experiment.variants import open_variants

ROWS = np.random.default_rng(0).normal(size=(300, 20))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path / "cache"))


def of_function(function, name="output", **changes):
    signature = Signature(
        (TensorSpec("x", "float64", (-1, 20)),), (TensorSpec(name, "float64", (-1,)),)
    )
    return replace(
        from_signature("model", signature),
        reference=lambda inputs: [{name: function(it["x"])} for it in inputs],
        compare=compare,
        **changes,
    )


def measured(right, given, name="output", labels=None, **changes):
    data = Dataset({"x": ROWS})
    base = fidelity.baseline(of_function(right, name, **changes), data, labels)
    return fidelity.measure(base, of_function(given, name, variant="other"), data)


def test_numbers_lose_their_rms_difference_over_their_spread():
    truth = ROWS[:, 0] + ROWS[:, 2] / 2
    found = measured(lambda x: x[:, 0], lambda x: x[:, 0] + x[:, 1] / 10, labels=truth)
    assert (found.status, found.measure, found.metric, found.rows) == ("lossy", "rms", "R²", 300)
    assert found.loss == pytest.approx(np.sqrt(np.mean(ROWS[:, 1] ** 2)) / 10 / ROWS[:, 0].std())
    assert found.score == pytest.approx(r2_score(truth, ROWS[:, 0] + ROWS[:, 1] / 10))
    assert found.score_change == pytest.approx(found.score - r2_score(truth, ROWS[:, 0]))


def test_columns_that_lie_far_apart_hide_no_loss():
    near, far = (
        measured(lambda x, at=at: x[:, :2] + at, lambda x, at=at: x[:, :2] + at + 5).loss
        for at in (np.array([0, 0]), np.array([0, 1000]))
    )
    assert far == pytest.approx(near, rel=1e-3) and near > 1


def test_one_row_is_enough_to_be_lossy_even_if_it_is_nan():
    found = measured(lambda x: x[:, 0], lambda x: np.where(x[:, 0] == ROWS[7, 0], np.nan, x[:, 0]))
    assert (found.status, found.different) == ("lossy", 1)
    assert found.loss == pytest.approx(300**-0.5)
    assert "data row 8" in found.reason


def test_scores_lose_only_where_the_top_class_changes():
    assert measured(lambda x: x[:, :3], lambda x: x[:, :3] + 1e-7, "logits").status == "exact"
    shifted = measured(lambda x: x[:, :3], lambda x: x[:, :3] + 1, "logits")
    assert (shifted.status, shifted.loss, shifted.different) == ("lossy", 0, 300)
    swapped = measured(lambda x: x[:, :3], lambda x: x[:, [1, 0, 2]], "logits")
    assert swapped.loss == pytest.approx((ROWS[:, :3].argmax(axis=1) < 2).mean())


@pytest.mark.parametrize(("method", "edge"), [("predict", 0.5), ("decision_function", 0)])
def test_a_lone_score_names_one_of_two_classes(method, edge):
    labels = np.where(ROWS[:, 0] > edge, "yes", "no").astype(object)
    about = {"classes": ("no", "yes"), "options": {"method": method}}
    found = measured(lambda x: x[:, 0], lambda x: x[:, 0] + 0.2, labels=labels, **about)
    assert found.loss == pytest.approx(((ROWS[:, 0] > edge - 0.2) & (ROWS[:, 0] <= edge)).mean())
    assert found.score_change == pytest.approx(-found.loss)
    with pytest.raises(InputError, match="the model's classes are no, yes"):
        measured(lambda x: x[:, 0], lambda x: x[:, 0], labels=ROWS[:, 0] > 0, **about)


def test_embeddings_have_cosines_and_neighbours():
    moved = ROWS + ROWS[:, ::-1] / 5
    found = measured(lambda x: x, lambda x: x + x[:, ::-1] / 5, "embedding")
    cosines = (
        (ROWS * moved).sum(axis=1) / np.linalg.norm(ROWS, axis=1) / np.linalg.norm(moved, axis=1)
    )
    assert (found.loss, found.cosine_worst) == pytest.approx((1 - cosines.mean(), cosines.min()))
    search = NearestNeighbors(n_neighbors=tasks.NEIGHBOURS, metric="cosine")
    before, after = (search.fit(it).kneighbors()[1] for it in (ROWS, moved))
    kept = [len({*a} & {*b}) / tasks.NEIGHBOURS for a, b in zip(before, after, strict=True)]
    assert found.neighbours == pytest.approx(np.mean(kept))


def test_a_model_that_never_repeats_itself_has_no_exact_variant():
    with pytest.raises(ServemarkError, match="differently each time"):
        measured(lambda x: x, lambda x: x, repeatable=False)


def test_a_large_file_is_sampled_with_its_gaps_rare_values_and_extremes():
    rows = np.random.default_rng(0).normal(size=(200_000, 20))
    rows[:, 1] = 0
    rows[[5, 6, 7, 8], [0, 1, 2, 2]] = np.nan, 3, 99, -99
    chosen = asking.choose(of_function(abs), Dataset({"x": rows})).chosen
    assert {5, 6, 7, 8} <= set(chosen)
    assert asking.MOST_ROWS < len(chosen) < asking.MOST_ROWS + 100


@pytest.mark.parametrize("file", ["rows.csv", "rows.parquet", "rows.npz"])
def test_labels_are_kept_from_a_model_that_does_not_name_its_columns(file, tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2.5], "y": ["no", "yes"], "b": [3.5, 4.5]})
    frame.to_csv(tmp_path / "rows.csv")
    frame.to_parquet(tmp_path / "rows.parquet")
    np.savez(tmp_path / "rows.npz", x=frame[["a", "b"]], y=["no", "yes"])
    signature = Signature((TensorSpec("x", "float64", (-1, 2)),), ())
    assert read_dataset(tmp_path / file, signature, "y").tensors["x"].tolist() == [
        [1.5, 3.5],
        [2.5, 4.5],
    ]
    assert read_labels(tmp_path / file, "y").tolist() == ["no", "yes"]
    with pytest.raises(InputError, match=r"--labels: .*unknown .* 'z'"):
        read_labels(tmp_path / file, "z")


@pytest.mark.filterwarnings("ignore")
def test_a_network_is_quantised_by_channel_and_its_batch_dependence_is_found(tmp_path):
    fitted = MLPClassifier((32,), max_iter=60, random_state=0).fit(ROWS, ROWS[:, :3].argmax(axis=1))
    model = tables.pickled(fitted, tmp_path, predict_with="predict_proba")
    assert offered(model) == ("original", "onnx", "onnx-int8")
    _, int8 = open_variants(model, None, ["onnx-int8"])
    found = int8.fidelity
    assert (found.status, found.generated, found.rows) == ("lossy", True, asking.MOST_ROWS)
    assert 0 < found.loss < 0.05
    assert "onnx-int8's answers depend on the rest of the batch" in int8.model.notice
    weights = onnx.load(int8.model.exports["onnx"](tmp_path)).graph.initializer
    assert sorted(it.dims[0] for it in weights if it.name.endswith("_scale")) == [3, 32]


def test_convolutions_are_calibrated_so_that_no_row_depends_on_another(tmp_path):
    rng = np.random.default_rng(0)
    kernel = ", ".join(map(str, rng.normal(size=4 * 9).round(2)))
    graph = f"""net (float[n, 1, 8, 8] x) => (float[n, 4, 6, 6] y)
        <float[4, 1, 3, 3] w = {{{kernel}}}> {{ y = Conv(x, w) }}"""
    np.save(data := tmp_path / "x.npy", rng.random((40, 1, 8, 8), np.float32))
    model = open_model(str(tables.save_graph(graph, tmp_path / "m.onnx")), data)
    assert offered(model) == ("original", "onnx-int8")
    _, int8 = open_variants(model, data, offered(model))
    assert (int8.fidelity.status, int8.model.batch_effect) == ("lossy", None)
    assert 0 < int8.fidelity.loss < 0.05


def test_an_mlflow_folder_converts(tmp_path):
    (folder := tmp_path / "churn").mkdir()
    fitted = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(ROWS, ROWS[:, 0] > ROWS[:, 1])
    fitted.save_model(folder / "model.ubj")
    card = "flavors: {xgboost: {data: model.ubj, model_class: xgboost.sklearn.XGBClassifier}}"
    (folder / "MLmodel").write_text(card)
    converted = open_variants(open_model(str(folder)), None, ["onnx"])[1]
    assert converted.fidelity.status == "exact"
    assert (
        tables.answers(converted.model, {"features": ROWS})["output"] == fitted.predict(ROWS)
    ).all()


def saved(folder, labels, **models):
    """Fits each on one column, and gives the file with `t` for the labels."""
    frame = pd.DataFrame({"x": np.arange(len(labels)) + 0.5})
    for name, (model, targets) in models.items():
        joblib.dump(model.fit(frame, targets), folder / f"{name}.joblib")
    frame.assign(t=labels).to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def test_classes_that_are_near_as_numbers_are_not_the_same_answer(tmp_path):
    years = np.repeat([2019.0, 2020.0], 20)
    ours, theirs = ((DecisionTreeClassifier(), it) for it in (years, years[::-1]))
    data = saved(tmp_path, years, ours=ours, theirs=theirs)
    model = open_model(str(tmp_path / "ours.joblib"), data)
    found = open_variants(model, data, [f"v={tmp_path / 'theirs.joblib'}"])[1].fidelity
    assert (found.status, found.loss) == ("lossy", 1)


def test_scores_are_not_compared_with_the_classes_that_they_choose(tmp_path):
    labels, booster = np.repeat([0, 1], 20), xgboost.XGBClassifier(n_estimators=3)
    data = saved(tmp_path, labels, ours=(booster, labels))
    booster.save_model(tmp_path / "bare.json")
    model = open_model(str(tmp_path / "ours.joblib"), data)
    found = open_variants(model, data, [f"v={tmp_path / 'bare.json'}"])[1].fidelity
    assert found.status == "failed"
    assert "--predict-with predict_proba" in found.reason


def test_a_class_that_is_called_none_is_no_missing_label(tmp_path):
    labels = np.repeat(["None", "Severe"], 20)
    data = saved(tmp_path, labels, ours=(DecisionTreeClassifier(), labels))
    model = open_model(str(tmp_path / "ours.joblib"), data, labels="t")
    assert open_variants(model, data, ["onnx"], "t")[0].fidelity.score == 1
