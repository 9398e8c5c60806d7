"""Runs the manual's commands and Python examples, shortened, and reads its experiment files.

Experiments that need a download are left to `real_stacks/test_experiments.py`.
"""

import re
import shutil
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import cli, cluster, http_server, manual

from servemark.analysis.flags import ADVICE
from servemark.catalog.protocols import protos
from servemark.experiment.reader import read_spec


@pytest.fixture(scope="module")
def addresses():
    """What stands behind each address that the manual uses."""
    with (
        http_server.serve() as rest,
        cli.serving("--stack", "tonic") as (_, grpc),
        cluster.scheduler_on("127.0.0.1") as scheduler,
        cluster.worker(scheduler),
    ):
        cluster.await_workers(scheduler, 1)
        yield {
            "http://127.0.0.1:8000": rest.url,
            "127.0.0.1:5001": grpc,
            "localhost:5001": grpc,
            "tcp://127.0.0.1:8786": scheduler,
        }


@pytest.fixture
def folder(tmp_path):
    rows = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    for name in ("customers.csv", "shops.csv"):
        pd.DataFrame(rows, columns=["x", "y"]).to_csv(tmp_path / name, index=False)
    model = to_onnx(LinearRegression().fit(rows, rows[:, 0]), rows[:1]).SerializeToString()
    (tmp_path / "model.onnx").write_bytes(model)
    joblib.dump(LogisticRegression().fit(rows, rows[:, 0] > 0), tmp_path / "churn.joblib")
    (tmp_path / "request.json").write_text("[1]")
    (tmp_path / "reply.json").write_text('{"ok": true}')
    shutil.copy(protos.OWN / "clustering.proto", tmp_path)
    return tmp_path


def run_command(words, folder):
    match words:
        case ["serve", *options]:
            # Triton is a large download; tests/real_stacks runs it.
            options = [
                {"triton": "grpcio", "model.onnx": folder / "model.onnx"}.get(w, w) for w in options
            ]
            with cli.serving(*options, "--port", 0) as (server, _):
                assert server.poll() is None
            return
        case ["run", *_] if manual.needs_download(words):
            return
        case ["run", *_] if "--dry-run" not in words:
            if "experiment.toml" in words and not (folder / "experiment.toml").exists():
                cli.run("init", cwd=folder)
            manual.run_shortened(words, folder)
            return
        case ["tune", *_]:
            words = ["p50<200ms" if word == "p99<50ms" else word for word in words]
            words += ["--budget", "1s"]
        case ["kmeans", "bench", *_]:
            cli.run(*words, "--dry-run", cwd=folder)
            words += ["--no-growth", "--repeat", 1, "--dtype", "float64", "--stop", "iterations"]
            words += ["--implementation", "linfa"] * ("--implementation" not in words)
            words += ["--samples", 500, "--features", 2, "-k", 3] * ("--data" not in words)
            # Those that only the extra `peers` installs.
            words = [{"faiss": "linfa", "intelex": "linfa"}.get(word, word) for word in words]
        case ["capacity", *_]:
            words += ["--duration", "200ms", "--warmup", 0]
        case ["load" | "ghz", *_] if not {"--requests", "-n", "--stage"} & set(words):
            words += ["--duration", "300ms"]
    assert cli.run(*words, cwd=folder).returncode == 0


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_pages_examples_and_links_work(page, addresses, folder):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", linked.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]
    assert "@@" not in text
    for written, real in addresses.items():
        text = text.replace(written, real)
    for language, block in manual.blocks(text):
        if block.startswith("[project."):
            assert block in (manual.ROOT / "tests/catalog/stacks/plugin/pyproject.toml").read_text()
        elif language == "toml":
            (folder / "example.toml").write_text(block)
            read_spec(str(folder / "example.toml"), False, {})
        elif language == "python":
            given = "import numpy; X = numpy.random.default_rng(0).normal(size=(100, 2))\n"
            subprocess.run([sys.executable, "-c", given + block], cwd=folder, check=True)
        else:
            for program, *words in manual.commands(block):
                if program == "servemark":
                    run_command(words, folder)
                else:
                    assert program == "python"
                    subprocess.run([sys.executable, *words], cwd=folder, check=True)


def test_every_flag_is_explained():
    method = (manual.ROOT / "docs/method.md").read_text()
    assert [flag for flag in ADVICE if f"| `{flag}` |" not in method] == []
