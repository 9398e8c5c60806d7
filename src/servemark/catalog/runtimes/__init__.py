"""The runtimes, by which models and stacks meet. Each has a loader, and pins under its name."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from servemark.hosting import environments

_PINS = Path(__file__).with_name("pins")


@dataclass(frozen=True)
class Converter:
    """How a runtime's models become ONNX graphs."""

    module: str
    """In `variants/converters/`."""
    pins: tuple[str, ...] = ()
    """What it needs beside the onnx package, in `variants/pins/`."""
    traces: bool = False
    """Whether it follows an example through the model, rather than reading the model's parts."""


@dataclass(frozen=True)
class Runtime:
    name: str
    format: str
    """The one of a model's exports that it loads."""
    loader: str
    """As `module:function`, in `loaders/`. Empty if Python cannot run it."""
    modules: tuple[str, ...] = ()
    """What an interpreter must have for it."""
    devices: tuple[str, ...] = ("cpu",)
    built_in: bool = False
    """Whether it is part of the servemark package, and so runs in no other environment."""
    pinned_only: bool = False
    """Whether to pass over a copy in servemark's own environment, whose version is untested."""
    in_place: bool = False
    """Whether its artifact only names code, which runs from the user's own folder."""
    decodes_images: bool = False
    """Whether an export that takes image files decodes them in its own graph."""
    finite_env: Mapping[str, str] = field(default_factory=dict)
    finite_settings: Mapping[str, str] = field(default_factory=dict)
    """With `finite_env`: what is turned on for a model whose handler refuses NaN already."""
    system: tuple[str, ...] = ()
    """The Debian packages that an image needs for it."""
    converter: Converter | None = None
    neural: bool = False
    """Whether every model of its is taken for a neural network."""

    @property
    def loads_onnx(self) -> bool:
        return self.format == "onnx"

    def pins(self, device: str = "cpu") -> Path:
        for_gpu = _PINS / f"{self.name}-gpu.txt"
        return for_gpu if device != "cpu" and for_gpu.exists() else _PINS / f"{self.name}.txt"

    def runs_here(self, requirements: Sequence[str] = (), device: str = "cpu") -> bool:
        """Whether servemark's own environment has all that this takes."""
        if self.built_in:  # It needs none of what a model asks for its other exports.
            return True
        usual = not self.pinned_only and self.pins(device) == self.pins()
        found = all(map(importlib.util.find_spec, self.modules))
        return usual and found and all(map(_installed, requirements))

    def python(self, requirements: Sequence[str] = ()) -> Path:
        """An interpreter that runs it with no server, installed if need be."""
        if self.runs_here(requirements):
            return Path(sys.executable)
        return environments.provision([self.pins()], requirements)


def _installed(specifier: str) -> bool:
    wanted = Requirement(specifier)
    if wanted.marker and not wanted.marker.evaluate():
        return True
    try:
        version = importlib.metadata.version(wanted.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not (wanted.url or wanted.extras) and wanted.specifier.contains(version, True)


_ANY = ("cpu", "cuda")
_TREES = Converter("estimators")
FOR_ONNX = Runtime("onnxruntime", "onnx", "onnx_runtime:load", ("onnxruntime",), _ANY)
"""It runs what is converted."""
RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime(
            "sklearn",
            "joblib",
            "estimators:load",
            ("sklearn", "joblib"),
            # scikit-learn advises this for low latency.
            finite_env={"SKLEARN_ASSUME_FINITE": "1"},
            finite_settings={"scikit-learn assume_finite": "on"},
            converter=Converter("estimators", ("skl2onnx",)),
        ),
        Runtime("linfa", "centroids", "centroids:linfa", built_in=True),
        Runtime("numba", "centroids", "centroids:numba", ("numba",), built_in=True),
        FOR_ONNX,
        Runtime(
            "torch",
            "torch",
            "torch_runtime:load",
            ("torch",),
            _ANY,
            pinned_only=True,
            converter=Converter("networks", ("onnxscript",), traces=True),
            neural=True,
        ),
        Runtime(
            "tensorflow",
            "savedmodel",
            "saved_model:load",
            ("tensorflow",),
            pinned_only=True,
            decodes_images=True,
            neural=True,
        ),
        Runtime("python", "function", "functions:load", (), _ANY, in_place=True),
        Runtime("xgboost", "xgboost", "boosters:load", ("xgboost",), converter=_TREES),
        Runtime(
            "lightgbm",
            "lightgbm",
            "boosters:load",
            ("lightgbm",),
            system=("libgomp1",),
            converter=_TREES,
        ),
        Runtime("ggml", "gguf", "", devices=_ANY),
    )
}
"""In order of preference."""

IN_PYTHON = tuple(name for name, runtime in RUNTIMES.items() if runtime.loader)
PORTABLE = tuple(name for name in IN_PYTHON if not RUNTIMES[name].built_in)
"""Those that run in a framework's environment."""
