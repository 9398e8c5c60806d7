"""The manual's examples, and how to run one of its experiments in seconds."""

import re
import shlex
from pathlib import Path

from servemark.experiment.reader import BUILT_IN
from support import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text):
    return re.findall(r"(?ms)^```(sh|toml|python)\n(.*?)^```", text)


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]


def needs_download(words):
    return any(
        re.match("triton|torchserve|mlserver|bentoml|litserve|mlflow$|hf:", word) for word in words
    )


def run_shortened(words, folder):
    """Plans `servemark run ...` as it is written, then runs less of it on real servers.

    Gives the JSON report.
    """
    cli.run(*words, "--dry-run", cwd=folder)
    words = [*words, "--quick", "--repeat", 1, "--duration", "200ms", "--concurrency", 4]
    words = ["p50<50ms" if word == "p99<50ms" else word for word in words]
    if "kmeans" in words or "model.json" in words:
        small = BUILT_IN["kmeans"].read_text().replace("1_000_000", "1000")
        (folder / "small.toml").write_text(re.sub(r"repeat = \d+", "repeat = 1", small))
        words = ["run", "small.toml", *(it for it in words[1:] if it != "kmeans"), "--stack=tonic"]
    elif "--protocol" in words and "--stack" not in words:
        words += ["--stack", "torchserve"]
    elif "experiment.toml" not in words and "--stack" not in words:
        words += ["--stack", "grpcio"]
    if "--slo" in words:
        words += ["--protocol", "oip-grpc"]
    done = cli.run(*words, cwd=folder, status=None)
    # On a busy machine such short probes may find no capacity, and the run must then say so.
    excused = done.returncode == 1 and "--slo" in words and "busy-machine" in done.stdout
    assert done.returncode == 0 or excused, done.stdout + done.stderr
    [page] = re.findall(r"(?m)^Report: (.+)", done.stdout)
    report = cli.report((folder / page).parent)
    assert "failed" not in {trial["status"] for trial in report["trials"]}
    assert any(trial["status"] == "ok" and trial["verified"] for trial in report["trials"])
    return report
