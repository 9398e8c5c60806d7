"""Gaps and categories reach an estimator as they did in training."""

import json
import operator

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from support.tables import answer, customers, pickled, save_graph, shown

from servemark.catalog.models import open_model
from servemark.core.errors import InputError

FRAME, LEFT = customers()


def churn(*steps, numbers=("monthly fee", "age"), texts=("plan",)):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(numbers)),
        (make_pipeline(*steps), list(texts)),
    )
    return make_pipeline(columns, LogisticRegression())


def assert_same_probabilities(pipeline, frame, path):
    model = pickled(pipeline, path.parent, path, predict_with="predict_proba")
    np.testing.assert_allclose(answer(model), pipeline.predict_proba(frame), rtol=1e-12)
    return model


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("d.csv", lambda path: FRAME.assign(left=LEFT).to_csv(path, index=False)),
        ("d.csv", lambda path: FRAME.to_csv(path, na_rep="NA", sep=";", decimal=",")),
        ("d.parquet", FRAME.to_parquet),
        ("d.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
    ],
)
def test_gaps_in_numbers_and_categories_reach_the_imputers(tmp_path, name, write):
    pipeline = churn(SimpleImputer(strategy="constant"), OneHotEncoder()).fit(FRAME, LEFT)
    write(tmp_path / name)
    model = assert_same_probabilities(pipeline, FRAME, tmp_path / name)
    drawn = model.sample(200, 0)
    assert 0 < np.isnan(drawn["age"]).mean() < 0.5
    assert set(drawn["plan"]) == {"basic", "plus", "pro", None}


@pytest.mark.parametrize(
    ("gap", "steps"),
    [
        (np.nan, [OneHotEncoder()]),
        (None, [OneHotEncoder()]),
        (None, [SimpleImputer(missing_values=None, strategy="constant"), OneHotEncoder()]),
        (pd.NA, [SimpleImputer(missing_values=pd.NA, strategy="constant"), OneHotEncoder()]),
        ("", [SimpleImputer(missing_values="", strategy="constant"), OneHotEncoder()]),
        ("", [OneHotEncoder()]),
    ],
)
def test_an_empty_cell_becomes_whatever_stood_for_a_gap_in_training(tmp_path, gap, steps):
    plan = pd.Series([gap if pd.isna(it) else it for it in FRAME["plan"]], dtype=object)
    trained = FRAME.assign(plan=plan)
    FRAME.to_csv(tmp_path / "d.csv", index=False)
    assert_same_probabilities(churn(*steps).fit(trained, LEFT), trained, tmp_path / "d.csv")


def test_a_category_that_looks_like_a_gap_or_a_number_stays_as_fitted(tmp_path):
    frame = FRAME.assign(land=["NA", "DE", "None"] * 40, code=["007", "7", "1.0", "x"] * 30)
    frame = frame.assign(owner=pd.Series([True, False, np.nan] * 40, dtype=object))
    pipeline = churn(OneHotEncoder(), texts=("land", "code", "zone", "owner")).fit(frame, LEFT)
    frame.to_csv(tmp_path / "d.csv", index=False)
    assert_same_probabilities(pipeline, frame, tmp_path / "d.csv")


@pytest.mark.parametrize("fitted_with_spaces", [True, False])
@pytest.mark.parametrize("first", [[], [FunctionTransformer()]], ids=["seen", "hidden"])
def test_spaces_after_commas_match_however_the_model_was_fitted(
    tmp_path, fitted_with_spaces, first
):
    path = tmp_path / "d.csv"
    path.write_text(FRAME.fillna({"plan": "?"}).to_csv(index=False).replace(",", ", "))
    options = {"skipinitialspace": not fitted_with_spaces, "na_values": [" "]}
    frame = pd.read_csv(path, **options).rename(columns=str.strip)
    pipeline = churn(*first, OneHotEncoder(handle_unknown="ignore")).fit(frame, LEFT)
    assert_same_probabilities(pipeline, frame, path)


def test_a_table_without_names_keeps_each_columns_type(tmp_path):
    frame = FRAME.set_axis(range(4), axis=1)
    pipeline = churn(OneHotEncoder(handle_unknown="ignore"), numbers=(0, 1), texts=(2, 3))
    frame.to_csv(tmp_path / "d.csv", index=False, header=False, sep=";", decimal=",")
    assert_same_probabilities(pipeline.fit(frame, LEFT), frame, tmp_path / "d.csv")


def test_unused_dates_and_lists_and_categories_of_pandas_do_no_harm(tmp_path):
    frame = FRAME.astype({"plan": "category", "zone": "category"})
    forest = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2).fit(frame, LEFT)
    frame.assign(tags=[["a"], ["b", "c"]] * 60).to_parquet(tmp_path / "d.parquet")
    assert_same_probabilities(forest, frame, tmp_path / "d.parquet")
    dated = FRAME.assign(since=pd.date_range("2020-01-01", periods=120))
    dated.to_parquet(tmp_path / "d.parquet")
    assert_same_probabilities(
        churn(OneHotEncoder()).fit(dated, LEFT), dated, tmp_path / "d.parquet"
    )


@pytest.mark.parametrize("name", ["d.csv", "d.json"])
def test_a_model_that_takes_no_gaps_gets_the_row_and_column(tmp_path, name):
    numbers = FRAME[["monthly fee", "age"]]
    numbers.to_csv(tmp_path / "d.csv", index=False)
    numbers.to_json(tmp_path / "d.json", orient="records")
    row = 5 if name == "d.csv" else 4
    with pytest.raises(InputError, match=f"{name}: row {row}, column 'age' is empty.*NaN"):
        pickled(KMeans(2).fit(numbers.dropna()), tmp_path, tmp_path / name)


def test_a_category_that_the_model_refuses_is_named_with_its_place(tmp_path):
    pipeline = churn(OneHotEncoder()).fit(FRAME, LEFT)
    FRAME.assign(plan=[*FRAME["plan"][:100], "gold", *FRAME["plan"][101:]]).to_csv(
        tmp_path / "d.csv"
    )
    with pytest.raises(InputError, match="row 102, column 'plan' holds 'gold'"):
        pickled(pipeline, tmp_path, tmp_path / "d.csv")


def test_an_onnx_file_gets_renamed_columns_and_its_own_categories(tmp_path):
    frame = pd.DataFrame(
        {"Stem.Length": np.float32(FRAME["monthly fee"]), "cap type": " " + FRAME["plan"]}
    )
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["cap type"]), (StandardScaler(), ["Stem.Length"])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, LEFT)
    onnx.save(to_onnx(pipeline, frame[:1]), tmp_path / "m.onnx")
    frame.to_csv(tmp_path / "d.csv", index=False)
    model = open_model(str(tmp_path / "m.onnx"), tmp_path / "d.csv")
    assert shown(model.signature.inputs) == "Stem_Length: float32[n, 1], cap_type: str[n, 1]"
    given = model.reference([model.data.tensors])[0]["output_probability"]
    np.testing.assert_allclose(given, pipeline.predict_proba(frame), atol=1e-5)


def test_a_function_gets_gaps_as_pandas_reads_them_unless_it_fails_on_them(tmp_path):
    (tmp_path / "d.csv").write_text("land,n\nDE,1\nNA,\n")
    for code, expected in [("repr(it)", ["'DE'", "nan"]), ("it.lower()", ["de", "na"])]:
        (tmp_path / "f.py").write_text(f"def predict(land, n): return [{code} for it in land], n")
        model = open_model(f"{tmp_path}/f.py", tmp_path / "d.csv")
        [outputs] = model.reference([model.data.tensors])
        assert outputs["output_0"].tolist() == expected
        assert ("gets NaN for 'NA' in 'land'" in model.notice) == ("nan" in expected)
        np.testing.assert_array_equal(outputs["output_1"], [1, np.nan])


NUMBERS = FRAME[["monthly fee", "zone"]]


@pytest.mark.parametrize(
    ("method", "estimator"),
    [
        ("decision_function", LogisticRegression()),
        ("score_samples", IsolationForest(n_estimators=3)),
        ("transform", OneHotEncoder()),
    ],
)
def test_predict_with_picks_the_method(tmp_path, method, estimator):
    NUMBERS.to_csv(tmp_path / "d.csv", index=False)
    estimator.fit(NUMBERS, LEFT)
    right = getattr(estimator, method)(NUMBERS)
    model = pickled(estimator, tmp_path, tmp_path / "d.csv", predict_with=method)
    np.testing.assert_allclose(answer(model), right.toarray() if method == "transform" else right)


def test_the_method_is_part_of_a_models_identity_and_each_target_is_an_output(tmp_path):
    both = MultiOutputClassifier(RandomForestClassifier(2)).fit(NUMBERS, np.c_[LEFT, LEFT + 1])
    default, plain, scores = (
        pickled(both, tmp_path, predict_with=it) for it in (None, "predict", "predict_proba")
    )
    assert default.digest == plain.digest != scores.digest
    assert shown(scores.signature.outputs) == "output_0: float64[n, 2], output_1: float64[n, 2]"


def test_a_method_that_the_model_lacks_is_refused_with_those_that_it_has(tmp_path):
    with pytest.raises(InputError, match="no predict method; use --predict-with transform"):
        pickled(StandardScaler().fit(NUMBERS), tmp_path)
    with pytest.raises(InputError, match="Did you mean 'predict_proba'"):
        open_model(str(tmp_path / "m.joblib"), predict_with="proba")
    (tmp_path / "k.json").write_text(json.dumps({"centroids": [[0, 1]]}))
    for source in ("kmeans", str(tmp_path / "k.json")):
        with pytest.raises(InputError, match="Leave it out"):
            open_model(source, predict_with="transform")


def test_a_graph_that_answers_a_gap_with_nan_gets_the_row_and_column(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n1,2\n3,\n")
    text = "g (float[n,2] x) => (float[n,1] y) {y = ReduceMean<axes=[1]>(x)}"
    with pytest.raises(InputError, match=r"row 3, column 'b' is empty.*answers NaN"):
        open_model(str(save_graph(text, tmp_path / "m.onnx")), tmp_path / "d.csv")


def test_whole_numbers_inside_an_ensemble_stay_one_matrix_under_any_names(tmp_path):
    frame = NUMBERS.set_axis(["Column_0", "Column_1"], axis=1)
    encoded = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["Column_1"])), LogisticRegression()
    )
    model = pickled(VotingClassifier([("a", encoded)]).fit(frame, LEFT), tmp_path)
    assert shown(model.signature.inputs) == "features: float64[n, 2]"


def test_a_name_with_other_signs_is_another_column(tmp_path):
    frame = NUMBERS.set_axis(["age<30", "zone"], axis=1)
    frame.rename(columns={"age<30": "age>30"}).to_csv(tmp_path / "d.csv")
    with pytest.raises(InputError, match=r"lacks the model's 'age<30'.*age>30"):
        pickled(LogisticRegression().fit(frame, LEFT), tmp_path, tmp_path / "d.csv")


def test_custom_steps_get_whole_numbers_and_dropped_columns_may_hold_anything(tmp_path):
    frame = FRAME.assign(owner=[True, False] * 60, boat=["1", "2", "D"] * 40)
    as_text = FunctionTransformer(operator.methodcaller("astype", str))
    pipeline = churn(as_text, OneHotEncoder(handle_unknown="ignore"), texts=("zone", "owner"))
    frame.to_csv(tmp_path / "d.csv.gz", index=False)
    assert_same_probabilities(pipeline.fit(frame, LEFT), frame, tmp_path / "d.csv.gz")


def test_a_column_with_none_of_the_fitted_categories_gets_a_note(tmp_path):
    steps = SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    FRAME.assign(plan="other").to_csv(data := tmp_path / "d.csv", index=False)
    [note] = pickled(churn(*steps).fit(FRAME, LEFT), tmp_path, data).notes
    assert "no cell of column 'plan' is a category" in note


def test_a_first_column_whose_name_begins_like_a_comment_is_found(tmp_path):
    frame = FRAME[["age", "monthly fee"]].fillna(1).rename(columns={"age": "# of kids"})
    frame.to_csv(data := tmp_path / "d.csv", index=False)
    assert_same_probabilities(LogisticRegression().fit(frame, LEFT), frame, data)


def test_addresses_in_another_column_multiply_no_number_by_a_thousand(tmp_path):
    frame = pd.DataFrame({"density": [1.234, 2.345, 3.141]})
    frame.assign(ip="192.168.100.101").to_csv(data := tmp_path / "d.csv", index=False)
    with pytest.raises(InputError, match="decimals or thousands"):
        pickled(LogisticRegression().fit(frame, [0, 1, 1]), tmp_path, data)
