"""K-means: the estimator, its model files, seeded data and the training benchmark."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from servemark.kmeans.estimator import KMeans

__all__ = ["KMeans"]


def __getattr__(name: str) -> Any:
    # Numba and scikit-learn take a second to import, which reading a model file should not pay.
    if name == "KMeans":
        from servemark.kmeans.estimator import KMeans

        return KMeans
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
