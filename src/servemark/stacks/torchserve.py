"""TorchServe: a Java frontend with Python workers, serving an archive that we build."""

import io
import json
import math
import os
import shutil
import zipfile

from servemark.core import limits
from servemark.core.launch import Launch
from servemark.stacks.recipe import PORTABLE_RUNTIMES, QUEUE, Site, Stack, batching, with_handlers

_QUICK_COMPILER = "-XX:TieredStopAtLevel=1"
"""The JVM's optimising compiler would take half of a core all through a trial. Without it,
TorchServe comes within a tenth of its fully warm speed in seconds; see docs/stacks.md."""
_HANDLER = """\
from servemark_servers import torchserve_handler


class Handler(torchserve_handler.Handler):
    pass
"""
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
        archive.writestr("MAR-INF/MANIFEST.json", json.dumps(manifest))
        archive.writestr("handler.py", _HANDLER)
    return buffer.getvalue()


def _properties(site: Site) -> str:
    deployment, ports = site.deployment, site.ports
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
        "inference_address": f"http://{site.address('http')}",
        "grpc_inference_address": site.host,
        "grpc_inference_port": ports["grpc"],
        "management_address": f"http://127.0.0.1:{ports['management']}",
        "grpc_management_address": "127.0.0.1",
        "grpc_management_port": ports["grpc management"],
        "metrics_address": f"http://127.0.0.1:{ports['metrics']}",
        "enable_metrics_api": "false",
        "disable_system_metrics": "true",
        "job_queue_size": QUEUE,
        "max_request_size": limits.MESSAGE_BYTES,
        "max_response_size": limits.MESSAGE_BYTES,
        "prefer_direct_buffer": "true",
        "vmargs": _QUICK_COMPILER,
        # The runtime puts the model on its device.
        "number_of_gpu": 0,
        "models": json.dumps({deployment.model_name: {"1": model}}),
    }
    return "".join(f"{key}={value}\n" for key, value in properties.items())


def _launch(site: Site) -> Launch:
    argv = (
        *(str(site.python), str(site.python.with_name("torchserve")), "--start", "--foreground"),
        *("--ncs", "--disable-token-auth", "--ts-config", "config.properties"),
        *("--log-config", "log4j2.xml", "--model-store", "store", "--models", "model.mar"),
    )
    launch = Launch(
        argv,
        # Its pid file and its workers' sockets go there, under fixed names.
        {"TMPDIR": str(site.folder), "TEMP": str(site.folder)},
        {
            "config.properties": _properties(site),
            "log4j2.xml": _LOGGING,
            "store/model.mar": _archive(site.deployment.model_name),
        },
        {
            "workers are": "Python processes behind a Java frontend",
            "queue": f"{QUEUE:,}",
            "metrics": "off",
            "token authorization": "off",
            "direct buffers": "on",
            "JVM options": _QUICK_COMPILER,
            **batching(site.deployment),
        },
    )
    return with_handlers(site, launch)


def _lacks() -> str | None:
    home = os.environ.get("JAVA_HOME")
    if shutil.which(f"{home}/bin/java" if home else "java"):
        return None
    if home:
        return "JAVA_HOME holds no bin/java. Point it at Java 17, or unset it"
    return "TorchServe needs Java 17. Install it, as with apt install openjdk-17-jre-headless"


STACK = Stack(
    "torchserve",
    PORTABLE_RUNTIMES,
    ("torchserve-json", "torchserve-binary", "torchserve-grpc"),
    ("http", "grpc", "management", "grpc management", "metrics"),
    _launch,
    pins=("torchserve", "torch"),
    batches=True,
    lacks=_lacks,
)
