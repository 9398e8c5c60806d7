"""Fetches a text model from Hugging Face: `hub.py OWNER/NAME RESULT.json`.

Only the files that serving needs are fetched, into the hub's own cache, which also answers offline.
"""

import json
import re
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

_SETTINGS = ["*.json", "[0-9]_*/*.safetensors"]
_ONNX = ["model.onnx*", "onnx/model.onnx*"]
_TORCH = ["model*.safetensors", "*.txt", "*.model"]


def fetch(name: str) -> dict[str, str]:
    folder = Path(snapshot_download(name, allow_patterns=[*_SETTINGS, *_ONNX]))
    has_onnx = any(folder.glob("model.onnx")) or any(folder.glob("onnx/model.onnx"))
    if not (has_onnx and any(folder.rglob("tokenizer.json"))):
        snapshot_download(name, allow_patterns=_TORCH)
        if not any(folder.glob("*.safetensors")):
            snapshot_download(name, allow_patterns=["pytorch_model*.bin", "*.onnx", "*.onnx_data"])
    found = {"folder": str(folder), "pooling": str(folder)}
    config = folder / "config.json"
    settings = json.loads(config.read_text()) if config.exists() else {}
    classifies = "Classification" in str(settings.get("architectures"))
    origin = "" if classifies else settings.get("_name_or_path", "")
    # An ONNX export leaves the pooling behind, in the repository that it was made from.
    if (
        has_onnx
        and not (folder / "modules.json").exists()
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", origin)
    ):
        try:
            found["pooling"] = snapshot_download(origin, allow_patterns=_SETTINGS)
            found["origin"] = origin
        except Exception as error:  # It may be gone, or was only a folder on the author's machine.
            print(error)
    return found


if __name__ == "__main__":
    try:
        result = fetch(sys.argv[1])
    except Exception as error:  # The hub's errors have no common base.
        result = {"error": " ".join(str(error).split())[:300], "kind": type(error).__name__}
    Path(sys.argv[2]).write_text(json.dumps(result))
