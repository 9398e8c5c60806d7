from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINFA_VERSION: str

class Run:
    """The load engine. `plan` has the shape of `Plan` in rust/engine/src/plan.rs."""

    def __init__(self, plan: Mapping[str, Any]) -> None: ...
    def connected(self) -> bool: ...
    def release(self) -> None: ...
    def elapsed_ns(self) -> int | None: ...
    def progress(self) -> list[dict[str, Any]]: ...
    def finished(self) -> bool: ...
    def stop(self) -> None: ...
    def join(self) -> list[dict[str, Any]]:
        """Each lane's `Tally`. Raises ConnectionError(target, (code, message)) if none began."""

def linfa_fit(
    points: NDArray[np.floating], start: NDArray[np.floating], max_iterations: int, tolerance: float
) -> tuple[list[list[float]], int]: ...

class LinfaModel:
    def __init__(self, centroids: Sequence[Sequence[float]]) -> None: ...
    def predict(self, rows: NDArray[np.float64]) -> NDArray[np.int32]: ...

class TonicServer:
    port: int
    def __init__(
        self,
        centroids: Sequence[Sequence[float]],
        address: tuple[str, int],
        threads: int,
        max_message_bytes: int,
        grace_s: float,
    ) -> None: ...
    @staticmethod
    def onnx(config: Mapping[str, Any], address: tuple[str, int]) -> TonicServer:
        """`config` has the shape of `Config` in rust/tonic/src/config.rs."""
    def stop(self) -> None: ...
