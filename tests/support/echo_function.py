"""A model that answers with its inputs, and with what it saw of the server."""

import os
import time

import numpy as np


def predict(tensors):
    if (tensors["int8"] == 13).any():
        raise RuntimeError("unlucky")
    rows = len(tensors["int8"])
    seen = {"rows": np.full(rows, rows), "pid": np.full(rows, os.getpid())}
    return {**{f"{name}_out": array for name, array in tensors.items()}, **seen}


def stamped(tensors):
    """No two calls give the same answer."""
    return {**predict(tensors), "pid": np.full(len(tensors["int8"]), time.monotonic_ns())}
