"""GPU figures from NVML's Python binding to the report, over a stand-in for the driver."""

import os
import subprocess
from pathlib import Path

import pytest
from support import cli
from support.experiments import known, study

import servemark
from servemark.analysis import resources
from servemark.records.measured import Usage
from servemark.records.measurement import Measurement

DRIVER = Path(__file__).parents[1] / "support/nvml.c"
ON_GPU = 'device = "cuda"'


def run_with_driver(folder, deployment, *defines, visible="0", status=0):
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", *defines, "-o", library, DRIVER], check=True)
    load = (
        'model = "checksum"\ninputs = 20\nrepeat = 1\n[load]\nrate = 50\nduration = 2\nwarmup = 0\n'
    )
    (folder / "gpu.toml").write_text(load + deployment)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    env = os.environ | {"LD_LIBRARY_PATH": paths, "CUDA_VISIBLE_DEVICES": visible}
    return cli.run("run", "gpu.toml", "--out", "out", cwd=folder, env=env, status=status)


def test_utilisation_memory_and_energy_reach_the_store_and_the_report(tmp_path):
    shown = run_with_driver(tmp_path, known("mine", 0.001, extra=ON_GPU)).stdout
    [trial] = servemark.open_results(tmp_path / "out").trials.itertuples()
    assert (trial.server_gpu_percent, trial.server_peak_gpu_bytes) == (60, 2e9)
    watts = trial.server_gpu_joules_per_request * trial.throughput_rps
    assert watts == pytest.approx(100, rel=0.1)
    assert "Joules per request" in shown


def test_a_local_endpoint_on_a_card_without_utilisation_keeps_the_other_figures(tmp_path):
    with cli.serving("--stack", "fastapi", "--model", "checksum") as (server, address):
        endpoint = f'[[deployment]]\nstack = "endpoint"\nurl = "http://{address}"\n'
        endpoint += f'protocol = "oip-json"\npid = {server.pid}\n{ON_GPU}'
        shown = run_with_driver(tmp_path, endpoint, "-DMIG").stdout
    used = cli.report(tmp_path / "out")["trials"][0]["server"]
    assert (used["gpu_percent"], used["peak_gpu_bytes"]) == (None, 2e9)
    assert used["gpu_joules_per_request"] > 0
    assert "Joules per request" in shown


def test_a_card_that_the_driver_lacks_is_refused_before_the_run(tmp_path):
    done = run_with_driver(tmp_path, known("mine", 0, extra=ON_GPU), visible="1", status=2)
    assert "no NVIDIA GPU answers" in done.stderr
    assert not (tmp_path / "out").exists()


def test_gpu_figures_cover_the_window_only():
    usage = [Usage(t, 2 * t + 10, 5, 40 + t, 1000 + t, 300 * t + 9000) for t in (-1, 0, 1, 2, 3)]
    assert resources.figures(usage, Measurement(window_s=2, ok_in_window=200)) == {
        "cpu_cores": 2,
        "cpu_ms_per_request": 20,
        "peak_rss_bytes": 5,
        "gpu_percent": 41,
        "peak_gpu_bytes": 1002,
        "gpu_joules_per_request": 3,
    }


def test_a_gpu_that_is_absent_is_an_error_not_a_fall_back(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    with pytest.raises(servemark.InputError, match="GPU"):
        study(
            tmp_path,
            "",
            '[[deployment]]\nstack = "fastapi"\nruntime = "onnxruntime"\ndevice = "cuda"',
            model="kmeans",
        )
    assert not (tmp_path / "out").exists()
