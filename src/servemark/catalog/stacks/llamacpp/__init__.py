"""llama.cpp: the `llama-server` on PATH. Its workers are slots, which share one model."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

from servemark.catalog.models import gguf
from servemark.catalog.recipe import PATIENCE_S, Site, Stack
from servemark.core.tensors import Signature
from servemark.hosting.bundle import FOLDER, HOST, Bundle, port, thread_limits
from servemark.records.planned import Deployment

PROGRAM = "llama-server"
HTTP_THREADS = 256
"""Each open connection holds one, even while it only waits for a slot."""


@functools.cache
def _said(program: str | None, flag: str) -> str:
    if not program:
        return ""
    try:
        done = subprocess.run([program, flag], capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


def _version() -> str:
    found = re.search(r"(?m)^version: (.{1,60})", _said(shutil.which(PROGRAM), "--version"))
    return f"{PROGRAM} {found[1].strip() if found else 'of an unknown version'}"


def _bundle(site: Site) -> Bundle:
    deployment, parts = site.deployment, gguf.parts(site.artifact)
    # The file's own name may hold anything, and would make another bundle of the same bytes.
    numbered = [f"model-{n + 1:05}-of-{len(parts):05}.gguf" for n in range(len(parts))]
    names = numbered if len(parts) > 1 else ["model.gguf"]
    files: dict[str, str | Path] = {f"model/{n}": it for n, it in zip(names, parts, strict=True)}
    flags = {
        "--model": f"{FOLDER}/model/{names[0]}",
        "--alias": deployment.model_name,
        "--host": HOST,
        "--port": port("http"),
        "--parallel": deployment.workers,
        # The slots divide it among them.
        "--ctx-size": deployment.workers * deployment.context,
        "--threads": deployment.threads,
        "--threads-http": HTTP_THREADS + deployment.workers,
        "--timeout": PATIENCE_S,
        # By default old prompts pile up to 8 GiB, which no short trial's peak memory would show.
        "--cache-ram": 0,
        # A build for a GPU would use it unasked.
        **({"--device": "none"} if deployment.device == "cpu" else {"--gpu-layers": 999}),
    }
    words = (str(word) for pair in flags.items() for word in pair)
    settings = {
        "program": _version(),
        "workers are": "slots",
        "context of a slot": f"{deployment.context:,} tokens",
        "prefix cache": "each slot's last prompt",
        "request log": "off",
    }
    # The last keeps one user's prompt from being shown to the next.
    command = (PROGRAM, *words, "--offline", "--no-webui", "--no-slots")
    return Bundle(command, thread_limits(deployment.threads), files, settings)


def _lacks() -> str | None:
    if shutil.which(PROGRAM):
        return None
    return (
        f"there is no {PROGRAM} on PATH. Get it with `conda install -c conda-forge llama.cpp` or "
        "`brew install llama.cpp`, or from the releases of github.com/ggml-org/llama.cpp"
    )


def _unfit(deployment: Deployment, _signature: Signature, _batch: int) -> str | None:
    program = shutil.which(PROGRAM)
    if deployment.device == "cpu" or not program or "CUDA0" in _said(program, "--list-devices"):
        return None
    return f"the {PROGRAM} on PATH finds no CUDA device. Use a build for CUDA, or leave device out"


STACK = Stack(
    "llamacpp",
    ("ggml",),
    ("openai-chat", "openai-completions"),
    ("http",),
    _bundle,
    rank=90,
    health="/health",
    native=True,
    generates=True,
    uses_gpu=True,
    start_s=4.0,
    lacks=_lacks,
    unfit=_unfit,
    version=_version,
)
