"""Runs the real command line."""

import contextlib
import json
import subprocess
import sys
import time

SERVEMARK = [sys.executable, "-m", "servemark"]


def run(*arguments, status=0, under=(), **options):
    """A `status` of None allows any. `under` is a command that limits it, such as prlimit: a
    `preexec_fn` would run the fork handlers of any gRPC server in this process, which can abort."""
    done = subprocess.run(
        [*under, *SERVEMARK, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (done.returncode, None), done.stdout + done.stderr
    return done


def report(folder):
    return json.loads(run("report", folder, "--format", "json").stdout)


@contextlib.contextmanager
def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SERVEMARK, *map(str, arguments)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(*arguments):
    """Yields the process of `servemark serve` and its HOST:PORT."""
    with start("serve", "--port", 0, *arguments) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        yield process, line.split("://")[1].strip()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
