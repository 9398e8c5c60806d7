"""XGBoost and LightGBM: their own files, their wrappers, and MLflow's folders."""

from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.tables import answer, customers, pickled, shown

from servemark.catalog.models import open_model
from servemark.core.errors import InputError

PLAIN, LEFT = customers()
FRAME = PLAIN.astype({"plan": "category", "zone": "category"})


def fitted(library, frame=FRAME, **options):
    if library == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1)
    else:
        small = {"min_child_samples": 2, "min_data_per_group": 2}
        model = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, **small)
    return model.fit(frame, LEFT, **options)


def save(wrapper, path):
    (wrapper.booster_ if hasattr(wrapper, "booster_") else wrapper).save_model(path)
    return str(path)


@pytest.fixture
def table(tmp_path):
    FRAME.assign(left=LEFT).to_csv(tmp_path / "d.csv", index=False)
    return tmp_path / "d.csv"


@pytest.mark.parametrize(
    ("library", "name"), [("xgboost", "b.json"), ("xgboost", "b.ubj"), ("lightgbm", "b.txt")]
)
def test_a_boosters_file_takes_its_training_table(tmp_path, table, library, name):
    wrapper = fitted(library)
    model = open_model(save(wrapper, tmp_path / name), table)
    np.testing.assert_allclose(answer(model), wrapper.predict_proba(FRAME)[:, 1], rtol=1e-6)
    assert [it.startswith(library) for it in model.requirements] == [True]
    assert list(model.exports) == [library]


@pytest.mark.parametrize(("library", "name"), [("xgboost", "b.json"), ("lightgbm", "b.txt")])
def test_a_booster_of_a_plain_array_gives_probabilities_and_margins(tmp_path, library, name):
    rows = PLAIN.drop(columns="plan").to_numpy()
    wrapper = fitted(library, rows)
    np.save(tmp_path / "d.npy", rows)
    path, right = save(wrapper, tmp_path / name), wrapper.predict_proba(rows)
    model = open_model(path, tmp_path / "d.npy", predict_with="predict_proba")
    assert shown(model.signature.inputs) == "features: float64[n, 3]"
    np.testing.assert_allclose(answer(model), right, rtol=1e-5)
    margins = answer(open_model(path, tmp_path / "d.npy", predict_with="decision_function"))
    np.testing.assert_allclose(1 / (1 + np.exp(-margins)), right[:, 1], rtol=1e-5)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_wrapper_or_a_bare_booster_in_a_joblib_file_brings_its_library(tmp_path, table, library):
    wrapper = fitted(library)
    joblib.dump(wrapper, tmp_path / "m.pkl.z")
    model = open_model(str(tmp_path / "m.pkl.z"), table, predict_with="predict_proba")
    np.testing.assert_allclose(answer(model), wrapper.predict_proba(FRAME), rtol=1e-6)
    version = {"xgboost": xgboost, "lightgbm": lightgbm}[library].__version__
    assert [it for it in model.requirements if it.startswith(library) and it.endswith(version)]
    bare = pickled(wrapper._Booster, tmp_path, table)
    np.testing.assert_allclose(answer(bare), wrapper.predict_proba(FRAME)[:, 1], rtol=1e-6)


def test_categories_that_xgboost_stores_cut_short_are_taken_from_the_data(tmp_path):
    frame = FRAME.assign(plan=FRAME["plan"].cat.rename_categories(["Köln", "Oslo", "Zürich"]))
    wrapper = fitted("xgboost", frame)
    frame.to_csv(tmp_path / "d.csv", index=False)
    right = wrapper.predict_proba(frame)
    model = open_model(save(wrapper, tmp_path / "b.json"), tmp_path / "d.csv")
    np.testing.assert_allclose(answer(model), right[:, 1], rtol=1e-6)
    assert "numbered in sorted order" in model.notice
    frame[frame["plan"] != "Köln"].to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(InputError, match=r"has 2 categories, but b.json numbers 3"):
        open_model(str(tmp_path / "b.json"), tmp_path / "d.csv")


def test_an_ordered_category_that_lightgbm_does_not_mark_is_found_in_the_data(tmp_path, table):
    frame = FRAME.astype({"plan": pd.CategoricalDtype(["pro", "basic", "plus"], ordered=True)})
    wrapper = fitted("lightgbm", frame)
    right = wrapper.predict_proba(frame)
    model = open_model(save(wrapper, tmp_path / "b.txt"), table)
    np.testing.assert_allclose(answer(model), right[:, 1], rtol=1e-6)
    wrapped = pickled(wrapper, tmp_path, table, predict_with="predict_proba")
    np.testing.assert_allclose(answer(wrapped), right, rtol=1e-6)


def test_a_booster_at_the_end_of_a_pipeline_gets_categories_that_are_passed_through(tmp_path):
    frame = PLAIN.astype({"plan": "category"}).rename(columns={"monthly fee": "fee"})
    columns = make_column_transformer((StandardScaler(), ["fee"]), remainder="passthrough")
    pipeline = make_pipeline(columns.set_output(transform="pandas"), fitted("lightgbm"))
    pipeline.fit(frame, LEFT)
    frame.to_csv(tmp_path / "d.csv", index=False)
    model = pickled(pipeline, tmp_path, tmp_path / "d.csv", predict_with="predict_proba")
    np.testing.assert_allclose(answer(model), pipeline.predict_proba(frame), rtol=1e-6)


def test_a_regressor_has_no_probabilities_and_a_dump_is_no_model(tmp_path):
    rows = PLAIN[["age"]].to_numpy()
    regressor = xgboost.XGBRegressor(n_estimators=1).fit(rows, LEFT)
    with pytest.raises(InputError, match="reg:squarederror, gives no probabilities"):
        open_model(save(regressor, tmp_path / "b.json"), predict_with="predict_proba")
    regressor.get_booster().dump_model(tmp_path / "dump.json", dump_format="json")
    with pytest.raises(InputError, match="Write it with save_model"):
        open_model(str(tmp_path / "dump.json"))


def card(folder, **flavours):
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": flavours}))
    (folder / "requirements.txt").write_text("mlflow==3.19.0\nnumpy==1.0\npackaging\njoblib>=1\n")
    return str(folder)


def test_an_mlflow_folder_answers_as_its_pyfunc_would(tmp_path, table):
    wrapper = fitted("xgboost")
    save(wrapper, tmp_path / "model.ubj")
    flavour = {"data": "model.ubj", "model_class": "xgboost.sklearn.XGBClassifier"}
    model = open_model(card(tmp_path, xgboost=flavour), table)
    assert answer(model).tolist() == wrapper.predict(FRAME).tolist()
    assert "joblib>=1" in model.requirements
    assert not [it for it in model.requirements if it.startswith(("mlflow", "numpy"))]

    numbers = PLAIN[["monthly fee"]]
    linear = LogisticRegression().fit(numbers, LEFT)
    joblib.dump(linear, tmp_path / "model.pkl")
    pyfunc = {"predict_fn": "predict_proba"}
    folder = card(tmp_path, sklearn={"pickled_model": "model.pkl"}, python_function=pyfunc)
    np.testing.assert_allclose(answer(open_model(folder, table)), linear.predict_proba(numbers))
    labels = answer(open_model(folder, table, predict_with="predict"))
    assert labels.tolist() == linear.predict(numbers).tolist()


@pytest.mark.parametrize(
    ("flavours", "message"),
    [
        ({"spark": {}}, "has the flavours spark"),
        ({"sklearn": {"pickled_model": "gone.pkl"}}, "Copy the whole folder"),
        ({"sklearn": 3}, "not YAML with MLflow's flavors"),
    ],
)
def test_a_broken_mlflow_folder_is_explained(tmp_path, flavours, message):
    with pytest.raises(InputError, match=message):
        open_model(card(tmp_path, **flavours))


def test_a_wrappers_file_stops_at_its_best_round(tmp_path, table):
    wrapper = xgboost.XGBClassifier(early_stopping_rounds=5, enable_categorical=True)
    wrapper.fit(FRAME, LEFT, eval_set=[(FRAME, 1 - LEFT)], verbose=False)
    model = open_model(save(wrapper, tmp_path / "b.json"), table)
    np.testing.assert_allclose(answer(model), wrapper.predict_proba(FRAME)[:, 1], rtol=1e-6)
    assert "best after 1 of 6 rounds" in model.notice


def test_an_ordered_category_of_numbers_is_told_from_columns_with_its_values(tmp_path):
    frame = pd.DataFrame({"a": PLAIN["zone"][::-1].to_numpy() // 10, "b": PLAIN["zone"] // 10})
    frame.to_csv(tmp_path / "d.csv", index=False)
    frame["b"] = pd.Categorical(frame["b"], ordered=True)
    wrapper = fitted("lightgbm", frame)
    model = open_model(save(wrapper, tmp_path / "b.txt"), tmp_path / "d.csv")
    np.testing.assert_allclose(answer(model), wrapper.predict_proba(frame)[:, 1], rtol=1e-6)


@pytest.mark.parametrize(("library", "name"), [("xgboost", "b.ubj"), ("lightgbm", "b.txt")])
def test_a_file_that_is_cut_short_says_so(tmp_path, library, name):
    path = Path(save(fitted(library), tmp_path / name))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"cut short.*save it again"):
        open_model(str(path))
