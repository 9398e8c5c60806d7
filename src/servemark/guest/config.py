"""What a server is told: its bundle's `server.json`, and its address from the environment."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

GRACE_S = 5.0
"""How long calls in flight get to finish when a server is told to stop."""


@dataclass(frozen=True)
class Config:
    runtime: str
    loader: str
    """As `module:function`."""
    artifact: str
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    options: dict[str, Any]
    finite_only: bool = False
    decodes_images: bool = False
    device: str = "cpu"
    protocols: list[str] = field(default_factory=list)
    workers: int = 1
    threads: int = 1
    max_message_bytes: int = 0
    model_name: str = "model"
    max_batch: int = 0
    batch_wait_s: float = 0.0

    @cached_property
    def files(self) -> set[str]:
        """The inputs that are bytes. The wire does not tell them from text."""
        return {spec["name"] for spec in self.inputs if spec["dtype"] == "bytes"}

    @cached_property
    def files_out(self) -> set[str]:
        return {spec["name"] for spec in self.outputs if spec["dtype"] == "bytes"}


def in_bundle(name: str) -> Path:
    return Path(os.environ["SERVEMARK_FOLDER"], name)


def address(purpose: str) -> tuple[str, int]:
    return os.environ["SERVEMARK_HOST"], int(os.environ[f"SERVEMARK_PORT_{purpose.upper()}"])


def read() -> Config:
    def located(item: dict[str, Any]) -> Any:
        return str(in_bundle(item["$file"])) if "$file" in item else item

    return Config(**json.loads(in_bundle("server.json").read_text(), object_hook=located))
