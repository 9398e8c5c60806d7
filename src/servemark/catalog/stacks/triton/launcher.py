"""Finds Triton from inside its environment, and becomes it. Takes Triton's own flags."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path


def _before(folder: Path | str, variable: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def _from_wheel(home: Path) -> list[str]:
    """Also makes its embedded Python use this environment."""
    version, libraries = sysconfig.get_python_version(), sysconfig.get_config_var("LIBDIR")
    if not Path(libraries, f"libpython{version}.so.1.0").exists():
        sys.exit(
            f"Triton embeds Python, but {libraries} holds no libpython{version}.so.1.0. Install "
            f"it, as with apt install libpython{version}, or run servemark on a Python from uv."
        )
    _before(libraries, "LD_LIBRARY_PATH")
    _before(Path(sys.executable).parent, "PATH")
    # The backend looks beside itself for its stub, which the wheel keeps apart for each Python.
    backend = Path(os.environ["SERVEMARK_SCRATCH"], "backends/python")
    backend.mkdir(parents=True)
    for file in (
        *home.glob("backends/python/*.*"),
        *home.glob(f"python_backend_stubs/{version}/*"),
    ):
        (backend / file.name).symlink_to(file)
    folders = [f"--backend-directory={backend.parent}", f"--cache-directory={home / 'caches'}"]
    return [str(home / "bin/tritonserver"), *folders]


if __name__ == "__main__":
    packages = os.environ["SERVEMARK_PACKAGES"] = sysconfig.get_path("purelib")
    found, host = shutil.which("tritonserver"), os.environ["SERVEMARK_HOST"]
    program = [found] if found else _from_wheel(Path(packages, "pytriton/tritonserver"))
    address = f"--http-address={'ipv6:' * (':' in host)}{host}"
    os.execv(program[0], [*program, address, *sys.argv[1:]])
