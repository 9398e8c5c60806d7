"""Why a model would not load, in words that name the fix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from servemark.hosting.interpreters import package_of

SAME_ENVIRONMENT = "Give the interpreter that saved it with --python, or its --requirements"
_DAMAGED = ("EOFError", "UnpicklingError", "KeyError", "IndexError", "error")
"""What Python's unpickler raises on bytes that it cannot follow."""


def message(name: str, report: Mapping[str, Any], python: Path | None) -> str:
    """`report` is what `guest/offline.py` wrote."""
    cause, fix = _explained(report, python)
    return f"cannot load {name}: {cause.rstrip('.')}." + (f" {fix}." if fix else "")


def _explained(report: Mapping[str, Any], python: Path | None) -> tuple[str, str]:
    said, missing = report["unloadable"], report["missing"]
    module, sought = report["sought"] or (None, None)
    if module == "__main__":
        return (
            f"it needs {sought}, which only the script that saved it defines",
            "Define that in a module beside the file, import it from there, and save it again",
        )
    if missing and "." not in missing:
        package = package_of(missing)
        lacking = f"{python} lacks {package}" if python else f"it needs the module {missing}"
        fix = "Install it there" if python else f"Add --requirements {package}"
        return lacking, f"{fix}, or if that is your own code, put {missing}.py beside the file"
    if module:
        return f"it needs {module}.{sought}, which cannot be had here ({said})", SAME_ENVIRONMENT
    if not report["unpickling"]:
        broken = report["kind"] in ("XGBoostError", "LightGBMError", "InvalidProtobuf")
        return said, "The file may be damaged or cut short: copy or save it again" * broken
    if report["kind"] in _DAMAGED or "reading array data" in said:
        return f"it is not a pickle, or is cut short ({said})", "Save it again with joblib.dump"
    return f"other versions of Python or its libraries wrote it ({said})", SAME_ENVIRONMENT
