"""Runs each LLM load tool on the generator's core, and reads what it reported."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from servemark.hosting import environments

PINS = {"aiperf": "0.13.0", "guidellm": "0.8.1", "inference-perf": "0.7.0"}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Chat:
    url: str
    concurrency: int
    streams: int
    tokens: int


@dataclass(frozen=True)
class Reported:
    ttft_ms: float
    tpot_ms: float
    """Both are medians."""
    failed: int


@dataclass(frozen=True)
class Tool:
    command: Callable[[Chat, Path], Sequence[object]]
    read: Callable[[Path], Reported]
    """From the folder in which it ran. Its standard output is the file `out`."""


def installed(name: str) -> Path:
    """With its bytecode compiled, which would otherwise be timed as its start."""
    home = environments.cache_folder() / "load-tools"
    if not (program := home / "bin" / name).exists():
        places = {"UV_TOOL_DIR": str(home), "UV_TOOL_BIN_DIR": str(home / "bin")}
        install = ["tool", "install", "--quiet", "--compile-bytecode", "--python", "3.12"]
        subprocess.run(
            [find_uv_bin(), *install, f"{name}=={PINS[name]}"], env=os.environ | places, check=True
        )
    return program


def tokenizer() -> Path:
    def fetch(folder: Path) -> None:
        python = installed("aiperf").resolve().with_name("python")
        code = "import sys, transformers as t; t.AutoTokenizer.from_pretrained(sys.argv[1])"
        save = ".save_pretrained(sys.argv[2])"
        subprocess.run([python, "-c", code + save, TOKENIZER, folder], check=True)

    folder = environments.cache_folder() / "load-tools-tokenizer"
    return environments.made_once(folder, "tokenizer.json", fetch).parent


def _json(folder: Path, pattern: str) -> Any:
    return json.loads(next(folder.glob(pattern)).read_text())


def _ours(chat: Chat, _: Path) -> Sequence[object]:
    return [
        *(Path(sys.executable).with_name("servemark"), "load", chat.url, "--json"),
        *("--protocol", "openai-chat", "--model-name", "mock", "--prompt-tokens", 32),
        *("--output-tokens", chat.tokens, "-c", chat.concurrency, "-n", chat.streams),
        *("--check-answers", 0),
    ]


def _read_ours(folder: Path) -> Reported:
    summary = _json(folder, "out")
    medians = (summary["stream"][name]["p50"] for name in ("ttft_ms", "tpot_ms"))
    return Reported(next(medians), next(medians), sum(summary["failed"].values()))


def _aiperf(chat: Chat, _: Path) -> Sequence[object]:
    return [
        *(installed("aiperf"), "profile", "-m", "mock", "--tokenizer", tokenizer()),
        *("--url", chat.url, "--endpoint-type", "chat", "--streaming", "--isl", 32),
        *("--osl", chat.tokens, "--concurrency", chat.concurrency, "--request-count", chat.streams),
        # Without these two it scrapes other local ports, and the server's metrics.
        *("--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"),
    ]


def _read_aiperf(folder: Path) -> Reported:
    report = _json(folder, "artifacts/*/profile_export_aiperf.json")
    failed = (report.get("error_request_count") or {"avg": 0})["avg"]
    ttft, tpot = (report[name]["p50"] for name in ("time_to_first_token", "inter_token_latency"))
    return Reported(ttft, tpot, round(failed))


def _guidellm(chat: Chat, _: Path) -> Sequence[object]:
    return [
        *(installed("guidellm"), "run", "--disable-console-interactive"),
        *("--backend", f"kind=openai_http,target={chat.url},model=mock"),
        *("--profile", f"kind=concurrent,streams={chat.concurrency}"),
        *("--constraint", f"kind=max_requests,count={chat.streams}"),
        *("--data", f"kind=synthetic_text,prompt_tokens=32,output_tokens={chat.tokens}"),
        *("--tokenizer", f"kind=huggingface_auto,model={tokenizer()}"),
    ]


def _read_guidellm(folder: Path) -> Reported:
    metrics = _json(folder, "benchmarks.json")["benchmarks"][0]["metrics"]
    names = ("time_to_first_token_ms", "inter_token_latency_ms")
    ttft, tpot = (metrics[name]["successful"]["median"] for name in names)
    totals = metrics["request_totals"]
    return Reported(ttft, tpot, totals["total"] - totals["successful"])


def _inference_perf(chat: Chat, folder: Path) -> Sequence[object]:
    stage = {"num_requests": chat.streams, "concurrency_level": chat.concurrency}
    config = {
        "load": {"type": "concurrent", "stages": [stage], "num_workers": 1},
        "api": {"type": "chat", "streaming": True},
        "server": {"type": "vllm", "model_name": "mock", "base_url": chat.url},
        "tokenizer": {"pretrained_model_name_or_path": str(tokenizer())},
        "data": {"type": "mock"},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    return [installed("inference-perf"), "--config_file", "config.yml"]


def _read_inference_perf(folder: Path) -> Reported:
    report = _json(folder, "reports*/summary_lifecycle_metrics.json")
    names = ("time_to_first_token", "time_per_output_token")
    ttft, tpot = (1000 * report["successes"]["latency"][name]["median"] for name in names)
    return Reported(ttft, tpot, report["failures"]["count"])


TOOLS = {
    "servemark": Tool(_ours, _read_ours),
    "AIPerf": Tool(_aiperf, _read_aiperf),
    "guidellm": Tool(_guidellm, _read_guidellm),
    "inference-perf": Tool(_inference_perf, _read_inference_perf),
}
