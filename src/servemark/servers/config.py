"""What a server is told: the file `server.json` that `stacks/recipe.py` writes."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

GRACE_S = 5.0
"""How long calls in flight get to finish when a server is told to stop."""


@dataclass(frozen=True)
class Config:
    folder: str
    runtime: str
    artifact: str
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    finite_only: bool
    options: dict[str, Any]
    device: str
    host: str
    ports: dict[str, int]
    protocols: list[str]
    workers: int
    threads: int
    max_message_bytes: int
    model_name: str = "model"
    max_batch: int = 0
    batch_wait_s: float = 0.0

    @cached_property
    def files(self) -> set[str]:
        """The inputs that are bytes. The wire does not tell them from text."""
        return {spec["name"] for spec in self.inputs if spec["dtype"] == "bytes"}


def handler_threads(max_batch: int) -> int:
    """For grpcio. On one core, four serve more than one, sixteen or grpc.aio do, with any runtime.

    A call that waits for its batch holds a thread, and one batch fills while another computes.
    """
    return max(4, 2 * max_batch)


def read() -> Config:
    return Config(**json.loads(Path(os.environ["SERVEMARK_SERVER_CONFIG"]).read_text()))
