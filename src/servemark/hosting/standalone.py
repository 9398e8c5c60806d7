#!/usr/bin/env python3
"""Starts the server in this folder. The first start installs its packages into .venv here."""

# Servemark copies this file into each export, as `serve`. It needs only the standard library.

from __future__ import annotations

import argparse
import contextlib
import ctypes
import fcntl
import http.client
import ipaddress
import json
import os
import platform
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
VENV, BUNDLE = HERE / ".venv", HERE / "bundle"
GRACE_S = 10.0
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
OPEN_FILES = 1 << 17


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def find_python(told: dict[str, Any]) -> str:
    """Locked wheels and pickles belong to one version. A native server takes any later one."""
    wanted, own = tuple(map(int, told["python"].split("."))), sys.version_info[:2]
    if own == wanted or (told["native"] and own > wanted):
        return sys.executable
    if found := shutil.which(f"python{told['python']}"):
        return found
    if shutil.which("uv"):
        return str(told["python"])
    sys.exit(f"error: this server needs Python {told['python']}. Put it, or uv, on PATH.")


def install_commands(told: dict[str, Any], pins: Path) -> list[list[str]]:
    base, python = find_python(told), str(VENV / "bin/python")
    locked = ["--quiet", "--no-deps", f"--requirement={pins}"]
    if uv := shutil.which("uv"):
        return [
            [uv, "venv", "--quiet", "--no-project", f"--python={base}", str(VENV)],
            [uv, "pip", "install", f"--python={python}", *locked],
        ]
    pip = [python, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
    pinned = re.findall(r"(?m)^[^=]+", pins.read_text())
    tools = [name for name in ("setuptools", "pip") if name not in pinned]
    return [
        [base, "-m", "venv", str(VENV)],
        [*pip, "install", *["--no-compile"] * told["native"], *locked],
        *([[*pip, "uninstall", "--quiet", "--yes", *tools]] if tools else []),
    ]


def install(told: dict[str, Any]) -> None:
    """Again after a move, since an environment's scripts hold its path."""
    pins, stamp = BUNDLE / "requirements.txt", VENV / "installed.json"
    wanted = json.dumps([str(HERE), told["python"], pins.read_text()])
    with (HERE / "serve.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted and (VENV / "bin/python").exists():
            return
        if not os.access(HERE, os.W_OK):
            sys.exit(f"error: cannot write to {HERE}. Run serve --install as a user who can.")
        commands = install_commands(told, pins)
        say(f"Installing bundle/requirements.txt into {VENV}.")
        shutil.rmtree(VENV, ignore_errors=True)
        for command in commands:
            if subprocess.run(command, stdout=2).returncode:
                sys.exit("error: the install failed; its reason is above.")
        [packages] = VENV.glob("lib/python*/site-packages")
        (packages / "own.pth").write_text(os.path.relpath(HERE / "packages", packages))
        # Such a server calls its runtime's library, and imports nothing.
        for file in list(packages.glob("*/**/*")) if told["native"] else ():
            kept = re.search(
                r"/lib[^/]*\.(so|dylib)[\d.]*$|\.dist-info/|LICENSE|Notices", str(file)
            )
            if file.is_file() and not kept:
                file.unlink()
        stamp.write_text(wanted)


def claim(told: dict[str, Any], host: str, port: int) -> tuple[str, dict[str, int]]:
    """The numeric address, and a port for each purpose, once they have proved free."""
    wanted = {it: port and port + n for n, it in enumerate(told["ports"])}
    ports = {}
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with contextlib.ExitStack() as held:
            for purpose in (*wanted, *told["private_ports"]):
                port = wanted.get(purpose, 0)
                listener = socket.create_server((str(address[0]), port), family=family)
                ports[purpose] = held.enter_context(listener).getsockname()[1]
    except (OSError, OverflowError, UnicodeError) as error:
        sys.exit(f"error: cannot listen on {host} port {port}: {error}. Try --port or --host.")
    return str(address[0]), ports


def is_ready(told: dict[str, Any], host: str, ports: dict[str, int]) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        for purpose in told["ports"]:
            socket.create_connection((host, ports[purpose]), 2).close()
        if not told["health"]:
            return True
        asking = http.client.HTTPConnection(host, ports.get("http") or ports["any"], timeout=2)
        with contextlib.closing(asking):
            asking.request("GET", told["health"])
            return asking.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def launch(told: dict[str, Any], host: str, ports: dict[str, int], scratch: str) -> int:
    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    places = {
        "PYTHON": VENV / "bin/python",
        "FOLDER": BUNDLE,
        "ORIGIN": HERE / told["origin"],
        "HOST": host,
        "URL_HOST": bracketed(host),
        "SCRATCH": scratch,
        "CPUS": ",".join(map(str, cpus)),
        **{f"PORT_{purpose.upper()}": port for purpose, port in ports.items()},
    }
    values = {f"SERVEMARK_{name}": str(value) for name, value in places.items()}

    def fill(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda it: values.get(it[1], it[0]), text)

    bundle = json.loads((BUNDLE / "bundle.json").read_bytes())
    env = {
        **{name: it for name, it in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")},
        "PATH": os.pathsep.join([str(VENV / "bin"), *os.get_exec_path()]),
        "PYTHONUNBUFFERED": "1",
        **told["env"],
        **values,
        **{name: fill(value) for name, value in bundle["env"].items()},
    }
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS has a lower cap of its own.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    # Orphans are handed to us instead of to init, so that none is left behind.
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    command = list(map(fill, bundle["command"]))
    try:
        return subprocess.Popen(
            command,
            cwd=fill(bundle["cwd"]),
            env=env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        ).pid
    except OSError as error:
        sys.exit(f"error: cannot run {command[0]}: {error.strerror}. See README.md.")


def descendants() -> list[int]:
    """Where there is no /proc, only the server's process group can be reached."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    found = [os.getpid()]
    for known in found:
        found += [pid for pid, parent in parents.items() if parent == known]
    return found[1:]


def tell_all(group: int, number: int) -> None:
    """Each process once: some servers take a second SIGTERM as an order to drop their requests."""
    others = descendants()
    with contextlib.suppress(OSError):
        os.killpg(group, number)
    for pid in others:
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != group:
                os.kill(pid, number)


def stop(group: int) -> None:
    tell_all(group, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_S
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.02)
            if time.monotonic() > deadline:
                tell_all(group, signal.SIGKILL)


def serve(told: dict[str, Any], host: str, ports: dict[str, int]) -> int:
    if not ipaddress.ip_address(host).is_loopback:
        say(f"warning: open to other machines, with no TLS or login: {host}")
    signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    with tempfile.TemporaryDirectory(prefix="serve-") as scratch:
        server, ready = launch(told, host, ports, scratch), False
        try:
            while not signals:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == server:
                    say(f"error: the server ended with status {os.waitstatus_to_exitcode(status)}.")
                    return 1
                if not ready and (ready := is_ready(told, host, ports)):
                    for protocol, (transport, purpose) in told["protocols"].items():
                        url = f"{transport}://{bracketed(host)}:{ports[purpose]}"
                        print(f"serves {protocol} at {url}", flush=True)
                time.sleep(0 if pid else 0.2 if ready else 0.01)
        finally:
            stop(server)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    parser.add_argument("--install", action="store_true", help="only install")
    parser.add_argument("--check", action="store_true", help="exit 0 if the server there is ready")
    asked, told = parser.parse_args(), json.loads((HERE / "serve.json").read_bytes())
    if asked.check:
        ports = {purpose: asked.port + n for n, purpose in enumerate(told["ports"])}
        return int(not is_ready(told, asked.host, ports))
    if told["platform"] not in (None, here := f"{platform.system()} {platform.machine()}"):
        sys.exit(f"error: this server was compiled for {told['platform']}, and this is {here}.")
    try:
        install(told)
    except KeyboardInterrupt:
        return 130
    return 0 if asked.install else serve(told, *claim(told, asked.host, asked.port))


if __name__ == "__main__":
    sys.exit(main())
