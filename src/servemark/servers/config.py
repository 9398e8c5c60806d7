"""What a server is told: the file `server.json` that `stacks/recipe.py` writes."""

import json
import os
from dataclasses import dataclass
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


def read() -> Config:
    return Config(**json.loads(Path(os.environ["SERVEMARK_SERVER_CONFIG"]).read_text()))
