"""XGBoost's and LightGBM's own files, and which release of each library loads a model."""

import platform
import re
import sys
from pathlib import Path

from packaging.version import Version

from servemark.catalog.models import columns
from servemark.catalog.models.given import Found, Given
from servemark.core import files, limits
from servemark.core.errors import InputError

XGBOOST, LIGHTGBM = Version("3.2.0"), "lightgbm==4.7.0"
_FIRST_CPU_BUILD = Version("2.1.1")
XGBOOST_VERSION = re.compile(
    rb'version(?:\[#L\0{7}\x03i(.)i(.)i(.)|":\s*\[\s*(\d+),\s*(\d+),\s*(\d+))', re.DOTALL
)
"""As its binary and its text JSON have it."""
_TAIL_BYTES = 256


def xgboost_version(found: re.Match[bytes]) -> Version:
    binary, text = found.groups()[:3], found.groups()[3:]
    return Version(".".join(str(it) for it in (map(ord, binary) if binary[0] else map(int, text))))


def xgboost_requirement(version: Version) -> str:
    """The usual package brings 300 MB of GPU libraries."""
    small = version >= _FIRST_CPU_BUILD and (sys.platform, platform.machine()) == (
        "linux",
        "x86_64",
    )
    return f"xgboost{'-cpu' * small}=={version}"


def xgboost(path: Path, given: Given) -> Found:
    """A release loads the files of all earlier ones."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        written = XGBOOST_VERSION.search(file.read())
    version = max(XGBOOST, xgboost_version(written)) if written else XGBOOST
    return _found(path, "xgboost", xgboost_requirement(version), given)


def lightgbm(path: Path, given: Given) -> Found:
    # The library would abort the process.
    if b"end of trees" not in files.read_bytes(path, limits.DATA_BYTES):
        raise InputError(f"{path} is cut short: it has no 'end of trees'. Copy or save it again.")
    return _found(path, "lightgbm", LIGHTGBM, given)


def _found(path: Path, runtime: str, requirement: str, given: Given) -> Found:
    return Found(given.subject(path, runtime).needing(requirement), columns.guess, [path])
