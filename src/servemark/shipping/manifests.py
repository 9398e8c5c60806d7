"""The manifests for Kubernetes and KServe, sized from the measurements."""

import math
from typing import Any

import yaml

from servemark.catalog.protocols import TRANSPORTS
from servemark.core import limits
from servemark.shipping.shipment import PORT, USER, Shipment

LAUNCHER_BYTES = 32 * limits.MIB
"""For `serve` itself, which the measured processes do not include."""
_PROBE_EVERY_S = 2
_POD = {
    "automountServiceAccountToken": False,
    # A service called mlserver would otherwise set MLSERVER_PORT and the like in every pod.
    "enableServiceLinks": False,
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": USER,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    "volumes": [{"name": "tmp", "emptyDir": {}}],
}


def _resources(shipment: Shipment) -> dict[str, Any]:
    """No limit on CPU: throttling adds pauses that the measured server did not have."""
    deployment, peak = shipment.deployment, shipment.choice.peak_rss_bytes
    asked: dict[str, Any] = {"requests": {"cpu": str(deployment.cores)}, "limits": {}}
    if peak:
        mib = math.ceil((1.25 * peak + LAUNCHER_BYTES) / limits.MIB)
        asked["requests"]["memory"], asked["limits"]["memory"] = f"{mib}Mi", f"{2 * mib}Mi"
    if deployment.device != "cpu":
        asked["limits"]["nvidia.com/gpu"] = 1
    return asked


def _container(shipment: Shipment, name: str, ports: list[dict[str, Any]]) -> dict[str, Any]:
    def probe(**timing: int) -> dict[str, Any]:
        if not shipment.health:
            return {"tcpSocket": {"port": PORT}, **timing}
        port = shipment.ports[shipment.purpose("http")]
        return {"httpGet": {"path": shipment.health, "port": port}, **timing}

    tries = math.ceil(shipment.deployment.startup_timeout_s / _PROBE_EVERY_S)
    return {
        "name": name,
        "image": f"{shipment.slug}:{shipment.digest[:12]}",
        "ports": ports,
        "resources": _resources(shipment),
        "startupProbe": probe(periodSeconds=_PROBE_EVERY_S, failureThreshold=tries),
        "readinessProbe": probe(periodSeconds=5, timeoutSeconds=5),
        # A server that is only overloaded answers late, and a restart would not help it.
        "livenessProbe": {"tcpSocket": {"port": PORT}, "timeoutSeconds": 5, "failureThreshold": 6},
        # Requests still arrive for a moment after a pod is told to end.
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }


def _replicas(shipment: Shipment) -> dict[str, int]:
    least = shipment.choice.replicas or 1
    return {
        "minReplicas": least,
        "maxReplicas": max(2 * least, 4, shipment.choice.peak_replicas or 0),
    }


def cpu_target(shipment: Shipment) -> int:
    """The percentage of its cores at which a replica has just its headroom left."""
    choice = shipment.choice
    at_capacity = 100 if choice.doubt else min(100, choice.basis.centre("busy_percent") or 100)
    return max(1, round(at_capacity * (1 - shipment.run.experiment.sizing.headroom)))


def _text(shipment: Shipment, *objects: tuple[str, str, dict[str, Any]]) -> str:
    head = "# Push the image that the Dockerfile builds, and put its name under `image`.\n"
    if not (shipment.choice.replicas or shipment.choice.peak_replicas):
        head += "# The numbers of replicas are placeholders, not measurements. See README.md.\n"
    name = shipment.slug
    return head + yaml.safe_dump_all(
        (
            {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
            for version, kind, spec in objects
        ),
        sort_keys=False,
    )


def kubernetes(shipment: Shipment) -> str:
    name = shipment.slug
    ports = {"server" if it == "any" else it: port for it, port in shipment.ports.items()}
    listed = [{"name": it, "containerPort": port} for it, port in ports.items()]
    deployment = {
        "replicas": _replicas(shipment)["minReplicas"],
        "selector": {"matchLabels": {"app": name}},
        "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [_container(shipment, "server", listed)], **_POD},
        },
    }
    service = {
        "selector": {"app": name},
        "ports": [{"name": it, "port": port, "targetPort": it} for it, port in ports.items()],
    }
    target = {"type": "Utilization", "averageUtilization": cpu_target(shipment)}
    autoscaler = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        **_replicas(shipment),
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    return _text(
        shipment,
        ("apps/v1", "Deployment", deployment),
        ("v1", "Service", service),
        ("autoscaling/v2", "HorizontalPodAutoscaler", autoscaler),
    )


def kserve(shipment: Shipment) -> str | None:
    """KServe routes to one port, which is the measured protocol's. It takes `h2c` for gRPC."""
    if not (protocol := shipment.protocols[0]).startswith("oip-"):
        return None
    named = "h2c" if TRANSPORTS[protocol] == "grpc" else "http1"
    port = {"name": named, "containerPort": PORT, "protocol": "TCP"}
    container = _container(shipment, "kserve-container", [port])
    # Knative refuses a hook of the user's own, and drains a pod by itself.
    del container["lifecycle"]
    # KServe would otherwise add its default limit of one core.
    container["resources"]["limits"]["cpu"] = str(shipment.deployment.cores)
    predictor = {
        **_replicas(shipment),
        "scaleMetric": "cpu",
        "scaleTarget": cpu_target(shipment),
        "containers": [container | {"env": [{"name": "PROTOCOL", "value": "v2"}]}],
        "volumes": _POD["volumes"],
    }
    spec = {"predictor": predictor}
    return _text(shipment, ("serving.kserve.io/v1beta1", "InferenceService", spec))
