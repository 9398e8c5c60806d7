"""An environment is made once, and counts only when whole."""

import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from servemark.core.errors import ServemarkError
from servemark.hosting import environments


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """The requirement of a package that is on disk, and an empty cache."""
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    path = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return path


def test_concurrent_installs_make_one_environment(wheel, capfd):
    with ThreadPoolExecutor(3) as pool:
        [python] = set(pool.map(lambda _: environments.provision([], [str(wheel)]), range(3)))
    assert capfd.readouterr().err.count("Installing ") == 1
    subprocess.run([python, "-c", "import tiny"], check=True)


def test_a_failed_install_is_made_again(wheel):
    hidden = wheel.rename(wheel.with_name("hidden"))
    with pytest.raises(ServemarkError, match="could not install"):
        environments.provision([], [str(wheel)])
    assert not environments.is_installed([], [str(wheel)])
    hidden.rename(wheel)
    subprocess.run([environments.provision([], [str(wheel)]), "-c", "import tiny"], check=True)
