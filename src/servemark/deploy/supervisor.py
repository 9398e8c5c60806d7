"""Starts, watches and stops every process that a run needs."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.core.launch import Launch

GRACE_S = 6.0
LOG_TAIL_LINES = 30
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
            lines = file.read().decode(errors="replace").expandtabs().splitlines()
        return "\n".join("".join(filter(str.isprintable, line)) for line in lines[-LOG_TAIL_LINES:])


@contextlib.contextmanager
def supervise(
    launch: Launch, folder: Path, log: Path | None, cpus: Sequence[int] = ()
) -> Iterator[Process]:
    """Runs `launch` in `folder`. Without a `log`, its output goes to our standard error."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in launch.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with contextlib.ExitStack() as stack:
        output = 2
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(log.open("ab", buffering=0))
            file.write(f"$ {shlex.join(launch.argv)}\n".encode())
            output = file.fileno()
        pinned = ",".join(map(str, cpus))
        guardian = subprocess.Popen(
            [sys.executable, "-P", _GUARDIAN, str(GRACE_S), pinned, *launch.argv],
            cwd=launch.cwd or folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **launch.env},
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
