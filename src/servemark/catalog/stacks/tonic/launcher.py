"""Starts the native ONNX server in its bundle, and waits. Python touches no request.

It needs only the standard library, the extension beside it, and the shared library that the
onnxruntime wheel holds. That package is found but never imported, and so neither is NumPy.
With `--check` it only says if either Python or the library will not do.
"""

import contextlib
import importlib.util
import json
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def _library() -> Path:
    """Exits with the reason if this interpreter cannot run the server."""
    if sys.version_info < (3, 11):  # noqa: UP036 - the user's own interpreter may run this.
        sys.exit(f"the native server needs Python 3.11 or later, unlike {sys.executable}.")
    package = importlib.util.find_spec("onnxruntime")
    for folder in (package and package.submodule_search_locations) or ():
        for library in Path(folder, "capi").glob("libonnxruntime.*"):
            return library
    sys.exit(f"{sys.executable} has no libonnxruntime. Install onnxruntime 1.20 or later there.")


def _located(item: dict[str, Any]) -> Any:
    return str(FOLDER / item["$file"]) if "$file" in item else item


def main() -> None:
    library = _library()
    if sys.argv[1:] == ["--check"]:
        return
    # The library reads this as it loads; its own switch comes too late.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Containers often start with 1,024. macOS refuses its own hard limit, which is infinite.
    with contextlib.suppress(ValueError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Before any thread starts, so that all inherit it and only `sigwait` gets these.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    config = json.loads((FOLDER / "server.json").read_bytes(), object_hook=_located)
    address = os.environ["SERVEMARK_HOST"], int(os.environ["SERVEMARK_PORT_ANY"])
    start = importlib.import_module("_native").TonicServer.onnx
    try:
        server = start({**config, "library": str(library)}, address)
    except OSError as error:
        sys.exit(str(error))
    signal.sigwait(STOP_SIGNALS)
    server.stop()
    # A call that outlived the grace is still inside the library, which an orderly exit would free.
    os._exit(0)


if __name__ == "__main__":
    main()
