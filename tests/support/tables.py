"""A small table of customers with gaps, and ways to ask a model as Servemark does."""

from pathlib import Path

import joblib
import numpy as np
import onnx
import pandas as pd

from servemark.catalog.models import open_model
from servemark.catalog.runtimes import RUNTIMES
from support.hosted import load


def customers(rows=120):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "monthly fee": rng.normal(70, 20, rows).round(2),
            "age": rng.integers(18, 80, rows).astype(float),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "zone": rng.integers(1, 4, rows) * 10,
        }
    )
    frame.loc[3::7, "age"] = np.nan
    frame.loc[2::5, "plan"] = np.nan
    left = (frame["monthly fee"] > 70) ^ frame["plan"].isna() ^ (frame["zone"] == 20)
    return frame, left.astype(int)


def pickled(estimator, folder, data=None, **options):
    joblib.dump(estimator, folder / "m.joblib")
    return open_model(str(folder / "m.joblib"), data, **options)


def save_graph(text, path):
    opsets = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 2]>'
    onnx.save(onnx.parser.parse_model(opsets + text), path)
    return path


def answers(model, tensors=None):
    """For all the rows of its data. Loaded here as a server would, to spare a process's start."""
    runtime = next(name for name, it in RUNTIMES.items() if it.format in model.exports)
    return load(model, runtime, Path())(tensors or model.data.tensors)


def answer(model):
    return next(iter(answers(model).values()))


def shown(specs):
    return ", ".join(map(str, specs))
