import os
import sys

import pytest
from support import cli

from servemark.hosting import cores
from servemark.hosting.supervisor import supervise
from servemark.measure.monitor import TreeMonitor

BURN = "import time\nwhile time.process_time() < 0.5: pass"


def test_the_monitor_counts_the_whole_tree_and_children_that_have_ended(tmp_path):
    program = (
        f"import os, subprocess, sys\nsubprocess.run([sys.executable, '-c', {BURN!r}])\n"
        'hold = \'import os, time; x = b"x" * 200_000_000; print(os.sched_getaffinity(0)); '
        "time.sleep(60)'\n"
        "subprocess.run([sys.executable, '-c', hold])"
    )
    cpu = min(os.sched_getaffinity(0))
    with supervise((sys.executable, "-c", program), tmp_path, tmp_path / "log", [cpu]) as process:
        cli.eventually(lambda: process.log_tail().endswith(f"{{{cpu}}}"))
        usage = TreeMonitor([process.guardian.pid]).sample(0)
    assert 0.5 <= usage.cpu_s < 5
    assert usage.rss_bytes == pytest.approx(220e6, abs=30e6)


def test_a_missing_program_is_named(tmp_path):
    with supervise(("no-such-server",), tmp_path, tmp_path / "log") as process:
        assert cli.eventually(process.ended) == "exited with status 127"
    assert "cannot run no-such-server" in process.log_tail()


@pytest.mark.parametrize(
    ("physical", "count", "server", "generator"),
    [
        ("ab", 1, (0,), (1,)),
        ("abcabc", 2, (0, 1), (2, 5)),
        ("aabbcc", 2, (0, 2), (4, 5)),
        ("abcabc", 4, (0, 1, 3, 4), (2, 5)),
        ("aa", 1, (0,), (1,)),
    ],
)
def test_server_and_generator_get_different_physical_cores(physical, count, server, generator):
    assert cores.divide(dict(enumerate(physical)), count) == cores.Placement(
        server, generator, physical != "aa", hyperthreads=count == 4
    )
