"""The function behind the `checksum` model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def predict(values: NDArray[np.float32]) -> NDArray[Any]:
    """The wrapping sum of the values' bits: exact, and changed by a change in any one of them."""
    return np.add.reduce(values.ravel().view(np.int32), dtype=np.int32, keepdims=True)
