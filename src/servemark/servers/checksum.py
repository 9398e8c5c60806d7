"""The function behind the `checksum` model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def predict(values: NDArray[np.float32]) -> NDArray[Any]:
    """The wrapping sum of the values' bits: exact, and changed by a change in any one of them."""
    total: NDArray[Any] = np.add.reduce(values.ravel().view(np.int32), 0, np.int32, None, True)
    return total
