"""The built-in experiments and users' files, through the command line, on the real frameworks."""

import joblib
import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import cli

SHORT = ("--quick", "--repeat", 1, "--duration", "500ms", "--concurrency", 4)


def verified(report):
    done = [trial for trial in report["trials"] if trial["status"] == "ok"]
    assert all(trial["verified"] == trial["sent"] > 0 for trial in done)
    return {(trial["stack"], trial["protocol"].rpartition("-")[2]) for trial in done}


def test_frameworks_gives_verified_rest_and_grpc_trials(tmp_path):
    cli.run("run", "frameworks", *SHORT, "--out", tmp_path)
    report = cli.report(tmp_path)
    stacks = ("torchserve", "triton", "mlserver")
    assert verified(report) >= {(stack, form) for stack in stacks for form in ("json", "grpc")}
    assert {t["runtime"] for t in report["trials"] if t["stack"] in stacks} == {"sklearn"}


def test_a_pipeline_and_an_onnx_file_go_from_file_to_report_in_one_command(tmp_path):
    table = pd.DataFrame(np.random.default_rng(5).normal(size=(60, 3)), columns=["a", "b", "c"])
    labels = np.where(table["a"] > 0, "stay", "leave")
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, labels)
    table.to_csv(tmp_path / "rows.csv", index=False)
    joblib.dump(pipeline, tmp_path / "model.joblib")
    exported = to_onnx(pipeline, table.to_numpy(np.float32)[:1])
    (tmp_path / "model.onnx").write_bytes(exported.SerializeToString())
    for name in ("model.joblib", "model.onnx"):
        options = ("--model", name, "--data", "rows.csv", "--stack", "fastapi", "--stack", "triton")
        done = cli.run("run", *options, *SHORT, "--out", f"{name}-out", cwd=tmp_path)
        assert ("runs any code" in done.stderr) == name.endswith("joblib")
        assert {stack for stack, _ in verified(cli.report(tmp_path / f"{name}-out"))} == {
            "fastapi",
            "triton",
        }


def test_tritons_response_cache_is_found_with_its_hit_rate(tmp_path):
    options = ("--stack", "triton", "--protocol", "oip-grpc", "--quick", "--repeat", 1)
    cli.run("run", "caching", *options, "--out", tmp_path)
    report = cli.report(tmp_path)
    hit_rates = {
        t["repeats"]: t["cache_hit_rate"] for t in report["trials"] if t["cache"] and t["repeats"]
    }
    assert [hit_rates[share] for share in ("0%", "50%", "90%", "100%")] == [0, 0.5, 0.9, 1]
    assert any(
        "cache on" in f["subject"] for f in report["findings"] if f["kind"] == "repeat-effect"
    )
