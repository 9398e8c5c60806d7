"""XGBoost and LightGBM against their graphs, on rows that training did not see."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.converted import Pair, shoppers

from servemark.catalog.variants.converters import UnconvertibleError

pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = {"plan": "category", "town": "category", "zone": "category"}
NUMBERS = ["monthly fee", "age", "joined", "debt"]
RAW, TARGETS = shoppers(2000, 0)
TRAIN, NEW = RAW.astype(TEXTS), shoppers(1500, 1)[0]
NEW.loc[::9, "debt"] = np.nan  # Training met no gap here.
TARGETS["two"] = (TARGETS["two"] == "left").astype(int)
XGB = {"n_estimators": 8, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "cat_smooth": 1}


def require_every_method(model, folder, rows=NEW):
    methods = ("predict", "predict_proba", "decision_function")
    for method in (it for it in methods if hasattr(model, it)):
        Pair(model, rows, folder, method).require_same()


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (xgboost.XGBClassifier(**XGB), "two"),
        (xgboost.XGBClassifier(**XGB, max_cat_to_onehot=100), "three"),
        (xgboost.XGBClassifier(**XGB, objective="multi:softmax"), "three"),
        (xgboost.XGBClassifier(**XGB, booster="dart", rate_drop=0.3), "two"),
        (xgboost.XGBRFClassifier(**XGB), "three"),
        (xgboost.XGBRegressor(**XGB, objective="reg:tweedie"), "amount"),
        (xgboost.XGBRegressor(**XGB, missing=0), "amount"),
        (lightgbm.LGBMClassifier(**LGB), "two"),
        (lightgbm.LGBMClassifier(**LGB, sigmoid=2.5, zero_as_missing=True), "two"),
        (lightgbm.LGBMClassifier(**LGB), "three"),
        (lightgbm.LGBMClassifier(**LGB, objective="multiclassova"), "three"),
        (
            lightgbm.LGBMClassifier(**LGB, boosting_type="rf", subsample=0.5, subsample_freq=1),
            "two",
        ),
        (lightgbm.LGBMRegressor(**LGB, objective="poisson"), "amount"),
        (lightgbm.LGBMRegressor(**LGB, reg_sqrt=True), "amount"),
        (lightgbm.LGBMRegressor(**LGB, min_child_samples=5000), "amount"),
    ],
)
def test_wrappers_agree_on_categories_gaps_and_timestamps(model, target, tmp_path):
    train = TRAIN
    if getattr(model, "missing", None) == 0:
        train = TRAIN[["joined", "debt"]]
    rows = NEW.fillna({"debt": 0}) if train is not TRAIN else NEW
    require_every_method(clone(model).fit(train, TARGETS[target]), tmp_path, rows)


def test_xgboost_sums_to_the_last_bit(tmp_path):
    model = xgboost.XGBRegressor(**XGB).fit(TRAIN, 1000 * TARGETS["amount"] - 4000)
    pair = Pair(model, NEW, tmp_path)
    np.testing.assert_array_equal(
        *(it(pair.rows)["output"] for it in (pair.original, pair.variant))
    )


@pytest.mark.parametrize("target", ["two", "three"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_bare_boosters_agree_and_treat_a_stranger_as_they_do(library, target, tmp_path):
    if library == "xgboost":
        booster = xgboost.XGBClassifier(**XGB).fit(TRAIN, TARGETS[target]).get_booster()
    else:
        booster = lightgbm.LGBMClassifier(**LGB).fit(TRAIN, TARGETS[target]).booster_
    for method in ("predict", "predict_proba", "decision_function"):
        (pair := Pair(booster, NEW, tmp_path, method)).require_same()
    assert bool(pair.refusal_of("town", "new")) == (library == "xgboost")


def test_numbers_that_stand_for_categories_lose_their_fraction(tmp_path):
    rows = np.stack([RAW["town"].str[5:].astype(float), RAW["debt"]], axis=1)
    model = lightgbm.LGBMRegressor(**LGB).fit(rows, TARGETS["amount"], categorical_feature=[0])
    towns = np.resize([*np.arange(-3, 80, 0.25), np.nan], len(NEW))
    Pair(model, NEW.assign(town=towns)[["town", "debt"]], tmp_path).require_same()


@pytest.mark.parametrize("sparse", [0.0, 1.0])
@pytest.mark.parametrize("last", [xgboost.XGBClassifier(**XGB), lightgbm.LGBMClassifier(**LGB)])
def test_in_a_pipeline_even_where_sparse_zeros_are_gaps(last, sparse, tmp_path):
    steps = make_column_transformer(
        (StandardScaler(with_mean=False), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), ["plan", "town"]),
        sparse_threshold=sparse,
    )
    model = make_pipeline(steps, clone(last)).fit(RAW, TARGETS["two"])
    Pair(model, NEW, tmp_path, "predict_proba").require_same()


@pytest.mark.parametrize("last", [xgboost.XGBClassifier(**XGB), lightgbm.LGBMClassifier(**LGB)])
def test_categories_pass_through_a_pipeline(last, tmp_path):
    steps = make_column_transformer((StandardScaler(), NUMBERS), remainder="passthrough")
    model = make_pipeline(steps.set_output(transform="pandas"), clone(last))
    Pair(model.fit(TRAIN, TARGETS["two"]), NEW, tmp_path, "predict_proba").require_same()


def test_early_stopping_ends_at_the_best_round(tmp_path):
    held = [(TRAIN[:200], TARGETS["two"][200:400])]
    first = xgboost.XGBClassifier(**XGB, early_stopping_rounds=3)
    first.fit(TRAIN, TARGETS["two"], eval_set=held, verbose=False)
    assert first.best_iteration + 1 < first.get_booster().num_boosted_rounds()
    require_every_method(first, tmp_path)
    second = lightgbm.LGBMClassifier(**LGB, early_stopping_round=3)
    require_every_method(second.fit(TRAIN, TARGETS["two"], eval_set=held), tmp_path)


def test_linear_leaves_are_refused_by_name(tmp_path):
    model = lightgbm.LGBMRegressor(**LGB, linear_tree=True).fit(TRAIN[NUMBERS], TARGETS["amount"])
    with pytest.raises(UnconvertibleError, match="linear_tree"):
        Pair(model, NEW, tmp_path)
