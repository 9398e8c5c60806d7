"""Converts a model of tables in the test's own process, which spares seconds for each."""

from dataclasses import asdict, replace

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest

from servemark.catalog.models import columns
from servemark.catalog.runtimes import RUNTIMES
from servemark.catalog.runtimes.loaders import boosters, estimators
from servemark.catalog.variants.converters.estimators import convert
from servemark.codec import BadInputError
from servemark.data import fitting
from servemark.data.source import read_source
from servemark.guest import runtimes
from servemark.guest.checks import checker
from servemark.guest.config import Config


def _config(runtime, file, inputs=(), outputs=(), **options):
    loader = f"servemark.catalog.runtimes.loaders.{RUNTIMES[runtime].loader}"
    return Config(runtime, loader, str(file), list(inputs), list(outputs), options)


class Pair:
    """A model and its graph, each behind its own loader, and the rows of `frame` for both."""

    def __init__(self, model, frame, folder, method="predict"):
        runtime, file = "sklearn", folder / "model.joblib"
        if boosters.is_booster(model):
            runtime, file = type(model).__module__.partition(".")[0], folder / "model.json"
            model.save_model(file)
        else:
            joblib.dump(model, file)
        frame.to_parquet(folder / "rows.parquet")
        source = read_source(folder / "rows.parquet")
        described = runtimes.open_artifact(_config(runtime, file, method=method)).describe()
        specs = next(columns.guess("model", described, source)).inputs
        self.rows = fitting.fit(source, specs).tensors
        config = _config(runtime, file, map(asdict, specs), method=method)
        first = {name: it[:2] for name, it in self.rows.items()}
        answer = np.asarray(runtimes.open_artifact(config).call(checker(config)(first)))
        dtype = answer.dtype.name if answer.dtype.kind in "biuf" else "str"
        output = {"name": "output", "dtype": dtype, "shape": [-1, *answer.shape[1:]]}
        config = replace(config, outputs=[output])
        read = estimators.read if runtime == "sklearn" else boosters.read
        self.graph = convert(read(config), config)
        onnx.save(self.graph, folder / "model.onnx")
        self.original = runtimes.load(config)
        self.variant = runtimes.load(
            _config("onnxruntime", folder / "model.onnx", config.inputs, config.outputs)
        )

    def require_same(self, rows=None, tolerance=1e-9):
        """Far stricter than the rule for a server, so that one wrong leaf shows."""
        right, given = (it(rows or self.rows)["output"] for it in (self.original, self.variant))
        assert (given.dtype, given.shape) == (right.dtype, right.shape)
        if right.dtype.kind == "f":
            tolerance = max(tolerance, 2e-6) if right.dtype == np.float32 else tolerance
            np.testing.assert_allclose(given, right, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(given, right)

    def refusal_of(self, name, value):
        """Of a row with this value. None if both answer, and alike."""
        row = {key: it[:1].copy() for key, it in self.rows.items()}
        row[name][0] = value
        try:
            self.original(row)
        except BadInputError:
            with pytest.raises(BadInputError) as refused:
                self.variant(row)
            return str(refused.value)
        return self.require_same(row)


def shoppers(rows, seed):
    """With gaps and rarities. Numbers lie on a grid, so that new rows meet a tree's thresholds."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "monthly fee": rng.normal(70, 20, rows).round(1),
            "age": rng.integers(18, 80, rows).astype(float),
            "joined": 1.7e9 + rng.integers(0, 2000, rows),
            "debt": rng.exponential(3, rows).round(1) * (rng.random(rows) < 0.6),
            "plan": rng.choice(["basic", "plus", "pro", "gold"], rows, p=[0.5, 0.3, 0.18, 0.02]),
            "town": rng.choice([f"town {n}" for n in range(70)], rows),
            "zone": rng.integers(1, 5, rows) * 10,
            "member": rng.random(rows) < 0.4,
        }
    )
    amount = (frame["monthly fee"] - 70) / 20 + (frame["joined"] - 1.7e9) / 700 - frame["debt"] / 3
    amount += frame["town"].str[-1].astype(int) % 3 + (frame["plan"] == "pro") + frame["member"]
    amount += (frame["zone"] == 20) + frame["age"] / 40 + rng.normal(0, 0.5, rows)
    for name in ("monthly fee", "age", "plan"):
        frame.loc[rng.random(rows) < 0.08, name] = np.nan
    amount += frame["age"].isna() * 2.0 - frame["plan"].isna()
    targets = {
        "two": np.where(amount > amount.median(), "left", "stayed"),
        "three": np.digitize(amount, amount.quantile([0.3, 0.7])),
        "amount": np.exp(amount.to_numpy() / 3),
    }
    return frame, targets
