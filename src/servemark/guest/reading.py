"""Notes the files that a model reads, other than those of Python, its packages and the system."""

import os
import site
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SYSTEM = ("/proc", "/sys", "/run/secrets", "/var/run", "/etc", "/System")
_INSTALLED = ("lib", "lib64", "share", "etc", "ssl")


def watch(ours: Path) -> Callable[[], list[str]]:
    """Starts watching. The function gives what was read so far, and not also written."""
    installed = [Path(at, it) for at in ("/usr", sys.prefix, sys.base_prefix) for it in _INSTALLED]
    packages = [site.getusersitepackages(), *site.getsitepackages()]
    # A .pth file or PYTHONPATH may add another environment's.
    packages += [it for it in sys.path if it.endswith(("site-packages", "dist-packages"))]
    others = [ours, *installed, *map(Path, (*packages, *_SYSTEM))]
    foreign = tuple(f"{form}/" for it in others for form in (it, it.resolve()))
    opened: set[str] = set()
    written: set[str] = set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - removes ".." too
            (written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else opened).add(path)

    def read() -> list[str]:
        # Python opens a module's cached bytecode in place of its source.
        modules = {getattr(it, "__dict__", {}).get("__file__") for it in [*sys.modules.values()]}
        paths = (it for it in (opened | modules) - written if isinstance(it, str))
        own = (it for it in paths if not it.startswith(foreign) and "__pycache__" not in it)
        return sorted(it for it in own if Path(it).is_file())

    sys.addaudithook(audit)
    return read
