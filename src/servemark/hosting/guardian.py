"""Stands between servemark and one server, so that no process outlives the run.

Usage: guardian.py GRACE_SECONDS CPUS COMMAND...

Standard input is a pipe that servemark holds. It closes when servemark wants the server stopped,
and also when servemark dies, even by SIGKILL. The guardian then ends the server's whole tree.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import subprocess
import sys
import time

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_OPEN_FILES = 1 << 17


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _allow_files() -> None:
    """Under the usual soft limit of 1,024, a server would fail a load that it can take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower cap of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _descendants() -> list[psutil.Process]:
    """Those that still run. Ended children are collected on the way."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return psutil.Process().children(recursive=True)


def _end_tree(group: int, grace_s: float) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
    for process in _descendants():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) != group:
                process.terminate()
    deadline = time.monotonic() + grace_s
    while survivors := _descendants():
        for process in survivors if time.monotonic() > deadline else ():
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def main(grace: str, cpus: str, *command: str) -> int:
    # Orphans are handed to us instead of to init, so a launcher cannot leave children behind.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _allow_files()
    if cpus:
        os.sched_setaffinity(0, map(int, cpus.split(",")))
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            process_group=0,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    while server.poll() is None:
        ready, _, _ = select.select([0, woken], [], [])
        if 0 in ready or set(os.read(woken, 256)) != {signal.SIGCHLD}:
            break
    status = server.poll() or 0
    _end_tree(server.pid, float(grace))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
