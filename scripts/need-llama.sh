#!/bin/sh
# What the tests of the llamacpp stack run: llama.cpp's server for the CPU, and a small model.
set -e
if [ ! -x .venv/llama/bin/llama-server ]; then
    if ! command -v micromamba >/dev/null; then
        echo "error: these tests take llama.cpp from conda-forge. Put micromamba on PATH." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$PWD/.venv/llama" --channel conda-forge \
        'llama.cpp=*=cpu*'
fi
[ -f .venv/llama/models/smol-q4.gguf ] ||
    HF_HUB_DISABLE_TELEMETRY=1 .venv/bin/uv run --quiet --script tests/support/smollm.py .venv/llama/models
