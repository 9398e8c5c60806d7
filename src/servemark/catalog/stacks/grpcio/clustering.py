"""The methods of `ml.ClusteringService`. Their messages match rust/tonic/src/service.rs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from servemark.codec import BadInputError
from servemark.guest.config import Config
from servemark.guest.runtimes import Predict

SERVICE = "ml.ClusteringService"


def methods(config: Config, predict: Predict) -> dict[str, Callable[[Any], dict[str, Any]]]:
    """Each takes a request message and returns the fields of its reply."""
    features = config.inputs[0]["shape"][1]

    def clusters(observations: Sequence[Any]) -> list[int]:
        rows = [observation.features[:] for observation in observations]
        for index, row in enumerate(rows):
            if len(row) != features:
                raise BadInputError(
                    f"observation {index} has {len(row)} features, but the model takes {features}"
                )
        if not rows:
            return []
        found: list[int] = predict({"features": np.array(rows)})["cluster_index"].tolist()
        return found

    return {
        "Predict": lambda request: {"cluster_index": clusters([request])[0]},
        "PredictBatch": lambda request: {"cluster_indexes": clusters(request.observations)},
    }
