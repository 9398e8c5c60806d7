"""scikit-learn's steps against their graphs, on rows that training did not see."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from support.converted import Pair, shoppers
from xgboost import XGBClassifier

from servemark.catalog.variants.converters import UnconvertibleError, trees
from servemark.catalog.variants.converters.graph import Graph

pytestmark = pytest.mark.filterwarnings("ignore")
TRAIN, TARGETS = shoppers(400, 0)
NEW = shoppers(1500, 1)[0]
NUMBERS = ["monthly fee", "age", "joined", "debt"]
METHODS = ("predict", "predict_proba", "decision_function")


def prepared():
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), NUMBERS),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
            ),
            ["plan"],
        ),
        (OneHotEncoder(drop="first"), ["zone"]),
        ("passthrough", ["member"]),
    )


def require_every_method(model, rows, folder, tolerance=1e-9):
    for method in (it for it in METHODS if hasattr(model, it)):
        Pair(model, rows, folder, method).require_same(tolerance=tolerance)


def name_of(step):
    return " ".join(repr(step).split())[:70]


@given(st.floats(-1e38, 1e38), st.integers(-2, 2))
def test_a_threshold_splits_doubles_as_it_split_their_floats(threshold, steps):
    [moved] = trees.before_rounding(np.array([threshold]))
    value = moved
    for _ in range(abs(steps)):
        value = np.nextafter(value, steps * np.inf)
    assert (value <= moved) == (float(np.float32(value)) <= threshold)


def test_no_root_has_a_leaf_and_a_split_of_one_number():
    """Some releases of ONNX Runtime would drop the rest of that tree."""
    nodes = [[0] * 5, [0, 0, 1, 0, 0], [1, -1, 3, -1, -1], [2, -1, 4, -1, -1], [0] * 5, range(5)]
    graph = Graph()
    trees.summed(graph, "x", [trees.Tree(*map(np.array, nodes))] * 3)
    numbers = {it.name: it.ints for it in graph.proto.node[0].attribute}
    for root in numbers["tree_roots"]:
        assert numbers["nodes_truenodeids"][root] != numbers["nodes_falsenodeids"][root]


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler((-1, 3), clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        SimpleImputer(strategy="median", add_indicator=True),
        SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value=-1),
        make_pipeline(SimpleImputer(), SimpleImputer(missing_values=0, add_indicator=True)),
        make_pipeline(SimpleImputer(), preprocessing.Binarizer(threshold=40), SelectKBest(k=2)),
        make_pipeline(SimpleImputer(), preprocessing.PolynomialFeatures(3)),
        make_pipeline(SimpleImputer(), preprocessing.KBinsDiscretizer(4)),
        FeatureUnion(
            [("a", SimpleImputer()), ("b", "passthrough")], transformer_weights={"a": 0.3}
        ),
    ],
    ids=name_of,
)
def test_numbers_are_prepared_to_the_last_bit(step, tmp_path):
    step = clone(step).fit(TRAIN[NUMBERS], TARGETS["three"])
    Pair(step, NEW, tmp_path, "transform").require_same(tolerance=0)


@pytest.mark.parametrize(
    "step",
    [
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
        preprocessing.PowerTransformer(),
        make_pipeline(FunctionTransformer(np.abs), FunctionTransformer(np.log1p)),
        preprocessing.QuantileTransformer(n_quantiles=100),
        preprocessing.QuantileTransformer(n_quantiles=100, output_distribution="normal"),
        PCA(2),
        KMeans(3, random_state=0),
    ],
    ids=name_of,
)
def test_other_transformers_agree_but_for_rounding(step, tmp_path):
    first = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    model = make_pipeline(first, clone(step)).fit(TRAIN[NUMBERS])
    Pair(model, NEW, tmp_path, "transform").require_same()


@pytest.mark.parametrize(
    ("step", "refuses"),
    [
        (OneHotEncoder(), True),
        (OneHotEncoder(handle_unknown="ignore", drop="first", sparse_output=False), False),
        (OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=30), False),
        (OneHotEncoder(drop="if_binary", max_categories=3), True),
        (OrdinalEncoder(), True),
        (
            OrdinalEncoder(
                handle_unknown="use_encoded_value",
                unknown_value=-1,
                encoded_missing_value=-2,
                min_frequency=30,
            ),
            False,
        ),
        (preprocessing.TargetEncoder(), False),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("imputer", [None, SimpleImputer(strategy="constant", add_indicator=True)])
def test_categories_gaps_and_strangers_are_encoded_alike(step, refuses, imputer, tmp_path):
    texts = make_pipeline(imputer and clone(imputer), clone(step))
    model = make_column_transformer((texts, ["plan", "town"]), (clone(step), ["zone", "member"]))
    rows = NEW[NEW["town"].isin(TRAIN["town"])]
    pair = Pair(model.fit(TRAIN, TARGETS["three"]), rows, tmp_path, "transform")
    pair.require_same(tolerance=0)
    for name, value in (("plan", "unheard of"), ("zone", 55)):
        said = f"{name} holds a category or a gap that was not in the training data"
        assert pair.refusal_of(name, value) == (said if refuses else None)
    assert bool(pair.refusal_of("town", None)) == refuses


def test_a_column_of_many_categories_needs_no_square_table(tmp_path):
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in range(1000)], "size": np.arange(1000.0)})
    encoder = OneHotEncoder(handle_unknown="ignore", drop="first")
    steps = make_column_transformer((encoder, ["shop"]), remainder=preprocessing.MaxAbsScaler())
    model = make_pipeline(steps, linear_model.Ridge()).fit(frame, np.sin(frame["size"]))
    pair = Pair(model, frame, tmp_path)
    pair.require_same()
    assert pair.refusal_of("shop", "new") is None
    assert pair.graph.ByteSize() < 100_000


def test_an_unnamed_matrix_of_text_and_numbers(tmp_path):
    steps = make_column_transformer((SimpleImputer(), [0, 1]), (OneHotEncoder(), [2]))
    names = ["age", "debt", "plan"]
    model = make_pipeline(steps, linear_model.Ridge())
    model.fit(TRAIN[names].to_numpy(object), TARGETS["amount"])
    Pair(model, NEW[names], tmp_path).require_same()


CLASSIFIERS = [
    linear_model.LogisticRegression(),
    ensemble.RandomForestClassifier(10, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=8),
    ensemble.HistGradientBoostingClassifier(max_iter=8),
    MLPClassifier((8, 4), max_iter=20, random_state=0),
    OneVsRestClassifier(linear_model.LogisticRegression()),
    CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    *(
        ensemble.VotingClassifier(
            [("a", linear_model.LogisticRegression()), ("b", tree.DecisionTreeClassifier())],
            voting=voting,
            weights=[3, 2],
        )
        for voting in ("soft", "hard")
    ),
    ensemble.StackingClassifier(
        [("a", svm.LinearSVC()), ("b", tree.DecisionTreeClassifier(max_depth=3))],
        cv=2,
        passthrough=True,
    ),
]
# Each shares with one of those above the code that tells two classes from more.
OF_THE_SAME_FAMILIES = [
    (linear_model.SGDClassifier(loss="log_loss", random_state=0), "three"),
    (linear_model.RidgeClassifier(), "two"),
    (svm.LinearSVC(), "three"),
    (LinearDiscriminantAnalysis(), "three"),
    (tree.DecisionTreeClassifier(random_state=0), "two"),
    (ensemble.ExtraTreesClassifier(5, max_depth=5, random_state=0), "three"),
    (GridSearchCV(linear_model.LogisticRegression(), {"C": [1, 2]}, cv=2), "two"),
    (OneVsRestClassifier(ensemble.RandomForestClassifier(3, max_depth=4, random_state=0)), "two"),
    (CalibratedClassifierCV(linear_model.LogisticRegression(), method="isotonic", cv=2), "three"),
]


@pytest.mark.parametrize(
    ("last", "target"),
    [*product(CLASSIFIERS, ["two", "three"]), *OF_THE_SAME_FAMILIES],
    ids=name_of,
)
def test_classifiers_agree_under_every_method(last, target, tmp_path):
    model = make_pipeline(prepared(), clone(last)).fit(TRAIN, TARGETS[target])
    require_every_method(model, NEW, tmp_path)


@pytest.mark.parametrize(
    "last",
    [
        linear_model.LinearRegression(),
        linear_model.ElasticNet(0.01),
        linear_model.PoissonRegressor(),
        ensemble.RandomForestRegressor(5, random_state=0),
        tree.DecisionTreeRegressor(min_samples_leaf=1000),
        ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber"),
        ensemble.HistGradientBoostingRegressor(max_iter=8, loss="gamma"),
        MLPRegressor(hidden_layer_sizes=(8,), activation="tanh", max_iter=20),
        TransformedTargetRegressor(linear_model.Ridge(), func=np.log1p, inverse_func=np.expm1),
    ],
    ids=name_of,
)
def test_regressors_agree(last, tmp_path):
    model = make_pipeline(prepared(), clone(last)).fit(TRAIN, TARGETS["amount"])
    Pair(model, NEW, tmp_path).require_same()


@pytest.mark.parametrize(
    "last",
    [
        linear_model.Ridge(),
        ensemble.RandomForestRegressor(3),
        MultiOutputRegressor(ensemble.GradientBoostingRegressor(n_estimators=3)),
    ],
    ids=name_of,
)
def test_regressors_of_several_targets_agree(last, tmp_path):
    targets = np.stack([TARGETS["amount"], TARGETS["three"]], axis=1)
    Pair(make_pipeline(prepared(), clone(last)).fit(TRAIN, targets), NEW, tmp_path).require_same()


@pytest.mark.parametrize(
    "last",
    [GaussianNB(), svm.SVC(), ensemble.BaggingClassifier(n_estimators=3, random_state=0)],
    ids=name_of,
)
def test_skl2onnx_converts_the_other_steps(last, tmp_path):
    model = make_pipeline(prepared(), clone(last)).fit(TRAIN, TARGETS["two"])
    require_every_method(model, NEW, tmp_path, tolerance=1e-4)


@pytest.mark.parametrize(
    "last",
    [
        TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2),
        FixedThresholdClassifier(
            linear_model.LogisticRegression(), threshold=0.8, pos_label="left"
        ),
        FixedThresholdClassifier(svm.LinearSVC(), threshold=0.3, pos_label="left"),
    ],
    ids=name_of,
)
def test_a_chosen_threshold_is_kept(last, tmp_path):
    require_every_method(
        make_pipeline(prepared(), clone(last)).fit(TRAIN, TARGETS["two"]), NEW, tmp_path
    )


def test_a_borrowed_step_may_bring_functions_and_true_or_false_for_classes(tmp_path):
    model = make_pipeline(KNNImputer(), ensemble.AdaBoostClassifier(n_estimators=3))
    model.fit(TRAIN[["age", "debt"]], TARGETS["three"] > 0)
    Pair(model, NEW.dropna(), tmp_path).require_same()


def test_words_are_counted_by_skl2onnx(tmp_path):
    texts = pd.Series(["good film", "bad film", "good and Good", "so bad", "fine"] * 4)
    model = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression())
    model.fit(texts, texts.str.contains("bad"))
    require_every_method(model, texts.to_frame("text"), tmp_path, tolerance=1e-5)


@pytest.mark.parametrize("target", ["two", "three"])
def test_a_forest_sends_gaps_where_training_did(target, tmp_path):
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(TRAIN[NUMBERS], TARGETS[target])
    require_every_method(model, NEW.assign(debt=NEW["debt"].where(NEW["debt"] < 5)), tmp_path)


def test_histogram_boosting_splits_on_categories_and_takes_strangers_for_gaps(tmp_path):
    model = ensemble.HistGradientBoostingClassifier(
        max_iter=15, min_samples_leaf=3, categorical_features=["plan", "town", "zone"]
    )
    rows, targets = shoppers(2000, 2)
    pair = Pair(model.fit(rows, targets["three"]), NEW, tmp_path, "predict_proba")
    pair.require_same()
    assert pair.refusal_of("town", "new") is None
    assert pair.refusal_of("zone", 55) is None


def test_a_gap_is_refused_where_the_original_refuses_it(tmp_path):
    steps = make_column_transformer(("passthrough", ["debt"]), (OneHotEncoder(), ["plan"]))
    model = make_pipeline(steps, linear_model.LogisticRegression()).fit(TRAIN, TARGETS["two"])
    said = "a number is missing or infinite, which LogisticRegression cannot take"
    pair = Pair(model, NEW, tmp_path)
    assert [pair.refusal_of("debt", it) for it in (np.nan, np.inf, 1e30)] == [said, said, None]


def test_the_graph_does_not_grow_with_the_number_of_numeric_columns(tmp_path):
    def nodes(width):
        numbers = np.random.default_rng(0).normal(size=(len(TRAIN), width))
        frame = pd.DataFrame(numbers).add_prefix("x").assign(plan=TRAIN["plan"])
        scaled = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
        steps = make_column_transformer((OneHotEncoder(), ["plan"]), remainder=scaled)
        model = make_pipeline(steps, ensemble.RandomForestClassifier(3)).fit(frame, TARGETS["two"])
        return len(Pair(model, frame, tmp_path, "predict_proba").graph.graph.node)

    assert nodes(3) == nodes(40) <= 15


def test_a_failure_names_the_step(tmp_path):
    inner = make_pipeline(SimpleImputer(), FunctionTransformer(np.cbrt))
    model = make_pipeline(make_column_transformer((inner, NUMBERS)), linear_model.Ridge())
    with pytest.raises(UnconvertibleError) as failure:
        Pair(model.fit(TRAIN, TARGETS["amount"]), NEW, tmp_path)
    assert str(failure.value) == (
        "step 'columntransformer': step 'pipeline': step 'functiontransformer': "
        "FunctionTransformer calls the Python function cbrt"
    )


def require_its_own_answers(model, rows, folder):
    """The original as it is served, and its graph, against the pipeline called on the frame."""
    pair = Pair(model.fit(rows, TARGETS["three"] > 0), rows, folder, "predict_proba")
    np.testing.assert_array_equal(pair.original(pair.rows)["output"], model.predict_proba(rows))
    pair.require_same()


def forest():
    return ensemble.RandomForestClassifier(5, random_state=0)


def ignoring():
    return OneHotEncoder(handle_unknown="ignore")


@pytest.mark.parametrize("fill", ["missing", None])
def test_whole_numbers_beside_text_stay_numbers_under_an_imputer_of_text(fill, tmp_path):
    imputer = SimpleImputer(strategy="constant", fill_value=fill)
    rows = TRAIN[["plan", "zone", "member"]]
    require_its_own_answers(make_pipeline(imputer, ignoring(), forest()), rows, tmp_path)


@pytest.mark.parametrize("scaler", ["Standard", "MinMax", "MaxAbs", "Robust"])
@pytest.mark.parametrize("with_text", [False, True])
def test_a_file_of_float32_is_scaled_in_float32_before_trees(scaler, with_text, tmp_path):
    rows = TRAIN[[*NUMBERS, *["town"] * with_text]].astype(dict.fromkeys(NUMBERS, "float32"))
    numbers = make_pipeline(SimpleImputer(), getattr(preprocessing, f"{scaler}Scaler")())
    columns = make_column_transformer((numbers, NUMBERS), remainder=ignoring(), sparse_threshold=0)
    # Its thresholds are values of the data, so any other rounding crosses them.
    model = make_pipeline(columns, XGBClassifier(n_estimators=20))
    require_its_own_answers(model, rows, tmp_path)


@pytest.mark.parametrize("wrap", [FixedThresholdClassifier, OneVsRestClassifier, lambda it: it])
def test_codes_with_leading_zeros_stay_text_inside_wrappers_and_after_other_steps(wrap, tmp_path):
    rows = TRAIN[["debt"]].assign(code=TRAIN["zone"].map("{:03}".format))
    first = make_column_transformer(
        (SimpleImputer(), ["debt"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    second = make_column_transformer((ignoring(), ["code"]), remainder="passthrough")
    require_its_own_answers(wrap(make_pipeline(first, second, forest())), rows, tmp_path)


def test_a_booster_keeps_its_categories_inside_a_wrapper(tmp_path):
    booster = XGBClassifier(n_estimators=5, enable_categorical=True)
    rows = TRAIN[["debt", "zone"]].astype({"zone": "category"})
    require_its_own_answers(FixedThresholdClassifier(booster), rows, tmp_path)


def test_dates_that_the_pipeline_drops_do_not_stop_its_conversion(tmp_path):
    rows = TRAIN[["debt"]].assign(day=pd.date_range("2020", periods=len(TRAIN)))
    columns = make_column_transformer(("passthrough", ["debt"]))
    require_its_own_answers(make_pipeline(columns, forest()), rows, tmp_path)


@pytest.mark.parametrize("right", [True, False])
def test_the_intervals_of_pandas_cut_are_categories(right, tmp_path):
    rows = pd.DataFrame({"fee": pd.cut(TRAIN["monthly fee"], 4, right=right)})
    model = make_pipeline(ignoring(), forest()).fit(rows, TARGETS["two"])
    written = rows.astype(object).map(str, na_action="ignore")
    pair = Pair(model, written, tmp_path, "predict_proba")
    np.testing.assert_array_equal(pair.original(pair.rows)["output"], model.predict_proba(rows))
    pair.require_same()
