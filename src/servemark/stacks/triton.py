"""NVIDIA's Triton with its Python backend: a `tritonserver` on PATH, else nvidia-pytriton's."""

import json
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from servemark.core import limits
from servemark.core.errors import ServemarkError
from servemark.core.launch import Launch
from servemark.core.records import Deployment
from servemark.core.tensors import Signature
from servemark.servers.oip_wire import DATATYPES
from servemark.stacks.recipe import PORTABLE_RUNTIMES, Site, Stack, batching, with_handlers

CACHE_BYTES = 256 * limits.MIB
_GLIBC = (2, 35)
_WHERE = (
    "import json, sysconfig as s; "
    "print(json.dumps([s.get_python_version(), s.get_path('purelib'), s.get_config_var('LIBDIR')]))"
)


def _model_config(deployment: Deployment, signature: Signature) -> Iterator[str]:
    yield 'backend: "python"'
    # The runtime puts the model on its device.
    yield f"instance_group {{ count: {deployment.workers} kind: KIND_CPU }}"
    if deployment.max_batch:
        yield f"max_batch_size: {deployment.max_batch}"
        wait = round(deployment.batch_wait_s * 1e6)
        yield f"dynamic_batching {{ max_queue_delay_microseconds: {wait} }}"
    if deployment.cache:
        yield "response_cache { enable: true }"
    for side, specs in (("input", signature.inputs), ("output", signature.outputs)):
        for spec in specs:
            name = json.dumps(spec.name, ensure_ascii=False)
            kind = DATATYPES[spec.dtype].replace("BYTES", "STRING")
            dims = list(spec.shape[1:] if deployment.max_batch else spec.shape)
            shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
            yield f"{side} {{ name: {name} data_type: TYPE_{kind} {shape} }}"


def _before(folder: Path | str, variable: str) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))}


def _program(site: Site) -> Launch:
    """The server, and what makes its embedded Python use our environment."""
    asked = subprocess.run([site.python, "-c", _WHERE], capture_output=True, check=True)
    version, packages, libraries = json.loads(asked.stdout)
    handler = {
        f"models/{site.deployment.model_name}/1/model.py": (
            # Triton's embedded Python does not reliably take PYTHONPATH.
            f"import sys\nsys.path[:0] = {[str(site.folder), packages]!r}\n"
            "from servemark_servers.triton_handler import TritonPythonModel\n"
        )
    }
    if found := shutil.which("tritonserver"):
        return Launch((found,), files=handler, settings={"program": found})
    if not Path(libraries, f"libpython{version}.so.1.0").exists():
        raise ServemarkError(
            f"Triton embeds Python, but {libraries} holds no libpython{version}.so.1.0. Install "
            f"it, as with apt install libpython{version}, or run servemark on a Python from uv."
        )
    home = Path(packages, "pytriton/tritonserver")
    # The backend looks beside itself for its stub, which the wheel keeps apart for each Python.
    backend = [*home.glob("backends/python/*.*"), *home.glob(f"python_backend_stubs/{version}/*")]
    return Launch(
        (
            str(home / "bin/tritonserver"),
            f"--backend-directory={site.folder / 'backends'}",
            f"--cache-directory={home / 'caches'}",
        ),
        {**_before(libraries, "LD_LIBRARY_PATH"), **_before(site.python.parent, "PATH")},
        {**handler, **{f"backends/python/{file.name}": file for file in backend}},
        {"program": "Triton 2.51, from nvidia-pytriton"},
    )


def _launch(site: Site) -> Launch:
    deployment, program = site.deployment, _program(site)
    model = f"models/{deployment.model_name}"
    flags = [
        f"--model-repository={site.folder / 'models'}",
        "--disable-auto-complete-config",
        f"--http-address={f'ipv6:{site.host}' if ':' in site.host else site.host}",
        f"--http-port={site.ports['http']}",
        f"--grpc-address={site.address('grpc').rpartition(':')[0]}",
        f"--grpc-port={site.ports['grpc']}",
        "--allow-metrics=false",
        "--log-info=false",
        "--exit-timeout-secs=2",
        *([f"--cache-config=local,size={CACHE_BYTES}"] if deployment.cache else []),
    ]
    files = {
        **program.files,
        f"{model}/config.pbtxt": "\n".join(_model_config(deployment, site.signature)),
    }
    settings = {
        **program.settings,
        "workers are": "instances of the Python backend",
        "queue": "unbounded",
        "message limit": "Triton's own",
        "metrics": "off",
        "response cache": f"{CACHE_BYTES // limits.MIB} MiB, LRU" if deployment.cache else "off",
        **batching(deployment, "rows"),
    }
    return with_handlers(site, Launch((*program.argv, *flags), program.env, files, settings))


def _lacks() -> str | None:
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, version.split(".")[:2])) >= _GLIBC:
        return None
    return "Triton needs Linux with glibc 2.35 or later. Run servemark in a container that has it"


def _unfit(deployment: Deployment, signature: Signature, batch: int) -> str | None:
    if 0 < deployment.max_batch < batch:
        return (
            f"Triton counts max_batch in rows, and refuses a request of more. Set it to {batch:,}"
        )
    flat = [spec for spec in signature.inputs if len(spec.shape) < 2]
    if deployment.max_batch and flat:
        return (
            f"Triton batches only inputs of two axes or more, unlike {flat[0]}. "
            "Leave max_batch out, or use another stack"
        )
    return None


def _cache_counts(get: Callable[[str], bytes], name: str) -> tuple[int, int]:
    [model] = json.loads(get(f"/v2/models/{name}/stats"))["model_stats"]
    counts = model["inference_stats"]
    return counts["cache_hit"]["count"], counts["cache_miss"]["count"]


STACK = Stack(
    "triton",
    PORTABLE_RUNTIMES,
    ("oip-json", "oip-binary", "oip-grpc"),
    ("http", "grpc"),
    _launch,
    pins=("triton",),
    batches=True,
    caches=True,
    lacks=_lacks,
    unfit=_unfit,
    cache_counts=_cache_counts,
)
