"""Nothing reports home."""

import os

OFF = {
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
"""A user's function may import any of these libraries."""


def turn_off() -> None:
    """Libraries read these as they are imported, and every process that we start inherits them."""
    os.environ.update(OFF)
