"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))

# No kernel allocates, so none needs Numba's atomic reference counts (`_nrt`) on its arrays.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Called from Python. It releases the GIL, and is cached on disk."""
    # Numba names the cache after the function, and would miss a change to what that inlines.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """Called from kernels only."""
    options = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return cast(F, numba.njit(**options)(function))
