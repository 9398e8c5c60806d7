"""Models for the demo and the benchmarks: `python -m benchmarks.subjects FOLDER` trains them."""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

ROWS = 5000
NUMBERS = {
    "age": (44, 14),
    "months": (30, 12),
    "monthly_fee": (70, 20),
    "gigabytes": (120, 40),
    "calls": (60, 18),
    "complaints": (3, 1),
    "late_days": (9, 3),
    "discount": (12, 4),
}
"""The mean and the spread of each."""


def churn(folder: Path) -> tuple[Path, Path]:
    """Imputing, scaling, one-hot and 100 trees, on made-up customers with 5% of cells empty."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(*it, ROWS).round(1) for name, it in NUMBERS.items()})
    frame["plan"] = rng.choice(["basic", "plus", "pro"], ROWS)
    frame["region"] = rng.choice(["north", "east", "south", "west", "abroad"], ROWS)
    risk = frame["monthly_fee"] / 20 - frame["months"] / 12 + 2 * (frame["plan"] == "basic")
    left = risk + rng.normal(0, 1, ROWS) > 2
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer((numbers, list(NUMBERS)), (words, ["plan", "region"]))
    forest = RandomForestClassifier(100, max_depth=10, random_state=0)
    joblib.dump(make_pipeline(columns, forest).fit(frame, left), folder / "churn.joblib")
    frame.to_csv(folder / "customers.csv", index=False)
    return folder / "churn.joblib", folder / "customers.csv"


def booster(folder: Path) -> tuple[Path, Path]:
    """XGBoost with 200 trees, on 20 numbers of which 5% are missing."""
    from xgboost import XGBClassifier

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 20)).round(3)).add_prefix("x")
    labels = frame["x0"] * frame["x1"] + frame["x2"] + rng.normal(0, 0.5, ROWS) > 0
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    XGBClassifier(n_estimators=200).fit(frame, labels).save_model(folder / "booster.json")
    frame.to_csv(folder / "features.csv", index=False)
    return folder / "booster.json", folder / "features.csv"


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    churn(target)
