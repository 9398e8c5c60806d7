"""Starts, watches and stops every process that a run needs."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.core import limits, secrets

GRACE_S = 6.0
LOG_TAIL_LINES = 30
LONGEST_SECRET = 16 << 10
_GUARDIAN = Path(__file__).with_name("guardian.py")


@dataclass(frozen=True)
class Process:
    guardian: subprocess.Popen[bytes]
    log: Path | None

    def ended(self) -> str | None:
        """How the process ended, or None while it runs."""
        status = self.guardian.poll()
        if status is None:
            return None
        number = -status if status < 0 else status - 128
        if 0 < number < 32:
            return f"was killed by {signal.Signals(number).name}"
        return f"exited with status {status}"

    def log_tail(self) -> str:
        if self.log is None:
            return ""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 8192))
            text = secrets.hide(file.read().decode(errors="replace"), secrets.in_environment())
        lines = text.expandtabs().splitlines()
        return "\n".join("".join(filter(str.isprintable, line)) for line in lines[-LOG_TAIL_LINES:])


@contextlib.contextmanager
def supervise(
    command: Sequence[str],
    cwd: Path,
    log: Path | None,
    cpus: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Process]:
    """Without a `log`, the command's output goes to our standard error."""
    with contextlib.ExitStack() as stack:
        output = 2
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(log.open("ab", buffering=0))
            begin = file.tell()
            file.write(f"$ {shlex.join(command)}\n".encode())
            output = file.fileno()
        pinned = ",".join(map(str, cpus))
        guardian = subprocess.Popen(
            [sys.executable, "-P", _GUARDIAN, str(GRACE_S), pinned, *command],
            cwd=cwd,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            # Ctrl-C then reaches servemark alone, which stops the load before the server.
            start_new_session=True,
        )
    try:
        yield Process(guardian, log)
    finally:
        guardian.communicate()
        if log:
            _blank_secrets(log, begin)


def _blank_secrets(log: Path, begin: int) -> None:
    """Those of the environment, which a server inherits. In place, as a replica may still write."""
    known, found = secrets.in_environment(), list[tuple[int, int]]()
    with contextlib.suppress(FileNotFoundError), log.open("r+b") as file:
        for at in range(begin, log.stat().st_size, limits.MIB) if known else ():
            block = os.pread(file.fileno(), limits.MIB + LONGEST_SECRET, at)
            found += [(at + start, end - start) for start, end in secrets.spans(block, known)]
        for at, size in found:
            os.pwrite(file.fileno(), b"*" * size, at)
