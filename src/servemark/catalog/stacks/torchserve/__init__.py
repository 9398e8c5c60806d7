"""TorchServe: a Java frontend with Python workers, serving an archive that we build."""

import io
import json
import math
import os
import shutil
import zipfile
from pathlib import Path

from servemark.catalog.recipe import HANDLER, QUEUE, Compiler, Site, Stack, batching, with_handler
from servemark.catalog.runtimes import PORTABLE, RUNTIMES
from servemark.core import limits
from servemark.hosting.bundle import FOLDER, HOST, PYTHON, SCRATCH, URL_HOST, Bundle, port
from servemark.records.planned import Deployment

_QUICK_COMPILER = "-XX:TieredStopAtLevel=1"
"""With no long warm-up, the JVM's optimising compiler would take half of a core all through a
trial. Without that compiler, TorchServe nears its warm speed in seconds; see docs/stacks.md."""
_MAIN = "from ts.model_server import start; start()"
"""Its script, which a user's own interpreter may keep anywhere."""
_HANDLER = f"import {HANDLER} as ours\n\n\nclass Handler(ours.Handler):\n    pass\n"
_ENV = {
    "TS_INFERENCE_ADDRESS": f"http://{URL_HOST}:{port('http')}",
    "TS_GRPC_INFERENCE_ADDRESS": HOST,
    "TS_GRPC_INFERENCE_PORT": port("grpc"),
    "TS_MANAGEMENT_ADDRESS": f"http://127.0.0.1:{port('management')}",
    "TS_GRPC_MANAGEMENT_ADDRESS": "127.0.0.1",
    "TS_GRPC_MANAGEMENT_PORT": port("grpc_management"),
    "TS_METRICS_ADDRESS": f"http://127.0.0.1:{port('metrics')}",
    # Its pid file and its workers' sockets go there, under fixed names.
    "TMPDIR": SCRATCH,
    "TEMP": SCRATCH,
}
# The default writes 15 lines for each request. MODEL_LOG is what the workers print.
_LOGGING = """\
<Configuration>
  <Appenders>
    <Console name="out"><PatternLayout pattern="%p %c{1}: %m%n"/></Console>
  </Appenders>
  <Loggers>
    <Logger name="MODEL_LOG" level="info"/>
    <Root level="warn"><AppenderRef ref="out"/></Root>
  </Loggers>
</Configuration>
"""


def _archive(name: str) -> bytes:
    """What torch-model-archiver writes. The handler reads the model from where it lies."""
    model = {"modelName": name, "modelVersion": "1", "handler": "handler.py"}
    manifest = {"runtime": "python", "archiverVersion": "0.12.0", "model": model}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # Given only a name, each would carry the time of day.
        archive.writestr(zipfile.ZipInfo("MAR-INF/MANIFEST.json"), json.dumps(manifest))
        archive.writestr(zipfile.ZipInfo("handler.py"), _HANDLER)
    return buffer.getvalue()


def _properties(deployment: Deployment) -> str:
    model = {
        "defaultVersion": True,
        "marName": "model.mar",
        "minWorkers": deployment.workers,
        "maxWorkers": deployment.workers,
        "batchSize": max(1, deployment.max_batch),
        "maxBatchDelay": math.ceil(deployment.batch_wait_s * 1000),
        "startupTimeout": math.ceil(deployment.startup_timeout_s),
    }
    properties = {
        "enable_envvars_config": "true",
        "enable_metrics_api": "false",
        "disable_system_metrics": "true",
        "job_queue_size": QUEUE,
        "max_request_size": limits.MESSAGE_BYTES,
        "max_response_size": limits.MESSAGE_BYTES,
        "prefer_direct_buffer": "true",
        **({} if deployment.steady else {"vmargs": _QUICK_COMPILER}),
        # The runtime puts the model on its device.
        "number_of_gpu": 0,
        "models": json.dumps({deployment.model_name: {"1": model}}),
    }
    return "".join(f"{key}={value}\n" for key, value in properties.items())


def _bundle(site: Site) -> Bundle:
    argv = (
        *(PYTHON, "-c", _MAIN, "--start", "--foreground"),
        *("--ncs", "--disable-token-auth", "--ts-config", f"{FOLDER}/config.properties"),
        *("--log-config", f"{FOLDER}/log4j2.xml"),
        *("--model-store", f"{FOLDER}/store", "--models", "model.mar"),
    )
    bundle = Bundle(
        argv,
        _ENV,
        {
            "config.properties": _properties(site.deployment),
            "log4j2.xml": _LOGGING,
            "store/model.mar": _archive(site.deployment.model_name),
        },
        {
            "workers are": "Python processes behind a Java frontend",
            "queue": f"{QUEUE:,}",
            "metrics": "off",
            "token authorization": "off",
            "direct buffers": "on",
            "JVM options": "the defaults" if site.deployment.steady else _QUICK_COMPILER,
            **batching(site.deployment),
        },
    )
    return with_handler(site, bundle, __file__)


def _lacks() -> str | None:
    home = os.environ.get("JAVA_HOME")
    if shutil.which(f"{home}/bin/java" if home else "java"):
        return None
    if home:
        return "JAVA_HOME holds no bin/java. Point it at Java 17, or unset it"
    return "TorchServe needs Java 17. Install it, as with apt install openjdk-17-jre-headless"


STACK = Stack(
    "torchserve",
    PORTABLE,
    ("torchserve-json", "torchserve-binary", "torchserve-grpc"),
    ("http", "grpc", "management", "grpc_management", "metrics"),
    _bundle,
    rank=4,
    health="/ping",
    system=("default-jre-headless",),
    pins=(Path(__file__).with_name("torchserve.txt"), RUNTIMES["torch"].pins()),
    modules=lambda: ("ts", "torch", "yaml", "orjson"),
    start_s=12.0,
    batches=True,
    lacks=_lacks,
    compiler=Compiler(("C1 Compiler", "C2 Compiler"), usual_s=50.0, limit_s=180.0),
)
