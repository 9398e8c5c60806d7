"""A model in its library's hands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from servemark.codec import Tensors


@dataclass(frozen=True)
class Loaded:
    call: Callable[[Tensors], Any]
    """Takes checked inputs. Gives an array, a tuple of them, or a mapping from output names."""
    describe: Callable[[], Mapping[str, Any]] = field(default=dict)
    """What the model says of its own inputs, as JSON."""


def writable(tensors: Tensors) -> Tensors:
    """A model may change its input in place, and a request's buffer is often read-only."""
    return {name: it if it.flags.writeable else it.copy() for name, it in tensors.items()}


def as_array(value: Any) -> Any:
    """Brings a tensor of PyTorch or CuPy back from its device. Anything else is left as it is."""
    if hasattr(value, "detach"):
        return (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
