"""LLM streams: each tool against a server of known timing, which has a core of its own."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.llm_tools import TOOLS, Chat, Reported
from benchmarks.talker import FAULTS, Script
from servemark.core.units import figure
from servemark.hosting import cores
from servemark.report.document import Row, Table

TIMED = Script(streams=128, tokens=256)
BROKEN = Script(streams=2 ** len(FAULTS) - 1 + 9, tokens=32, faults=True)
MANY = Script(streams=2000, tokens=250, gap_s=0.02)


@dataclass(frozen=True)
class Run:
    reported: Reported
    kept: dict[str, Any]
    """The medians that the server really kept."""
    wait_s: float
    cpu_us_per_chunk: float
    output: str


@contextlib.contextmanager
def _talker(script: Script) -> Iterator[Iterator[dict[str, Any]]]:
    command = [sys.executable, "-m", "benchmarks.talker", json.dumps(asdict(script))]
    with cores.pinned(cores.place(1).server):
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
    with process:
        try:
            yield map(json.loads, process.stdout or ())
        finally:
            process.kill()


def _cpu_s(pid: int) -> float:
    root = psutil.Process(pid)
    return sum(sum(it.cpu_times()[:4]) for it in (root, *root.children(recursive=True)))


def run(name: str, script: Script, concurrency: int) -> Run:
    """CPU time is the whole process tree's, from the first stream's start to the last one's end."""
    said: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as made, _talker(script) as lines:
        folder, url = Path(made), f"http://127.0.0.1:{next(lines)['port']}"
        command = TOOLS[name].command(Chat(url, concurrency, script.streams, script.tokens), folder)
        with (
            (folder / "out").open("w") as out,
            (folder / "err").open("w") as err,
            cores.pinned(cores.place(1).generator[:1]),
        ):
            launched = time.time()
            tool = subprocess.Popen([*map(str, command)], cwd=folder, stdout=out, stderr=err)

        def listen() -> None:
            for line in lines:
                said[line["word"]] = line | {"cpu_s": _cpu_s(tool.pid)}

        threading.Thread(target=listen, daemon=True).start()
        tool.wait()
        output = (folder / "out").read_text()
        if "ended" not in said:
            raise SystemExit(f"{name} failed: {(output + (folder / 'err').read_text())[-3000:]}")
        cpu_s = said["ended"]["cpu_s"] - said["begun"]["cpu_s"]
        each_us = 1e6 * cpu_s / (script.streams * script.tokens)
        return Run(
            TOOLS[name].read(folder), said["ended"], said["asked"]["at"] - launched, each_us, output
        )


def beside_peers(rounds: int) -> Table:
    # These come first, so that every tool's files have been read once before its start is timed.
    failed = {name: run(name, BROKEN, 8).reported.failed for name in TOOLS}
    runs: dict[str, list[Run]] = {name: [] for name in TOOLS}
    for number in range(rounds):
        for name in list(TOOLS)[:: -1 if number % 2 else 1]:
            runs[name].append(run(name, TIMED, 32))
    rows = [_row(name, own, failed[name]) for name, own in runs.items()]
    return Table.of("32 streams of 100 chunks a second, medians of the rounds", rows)


def _row(name: str, runs: list[Run], failed: int) -> Row:
    ttft = statistics.median(it.reported.ttft_ms - it.kept["ttft_ms"] for it in runs)
    tpot = statistics.median(it.reported.tpot_ms / it.kept["tpot_ms"] - 1 for it in runs)
    missed = [fault for bit, fault in enumerate(FAULTS) if not failed >> bit & 1]
    return {
        "Tool": name,
        ">TTFT error, ms": f"{ttft:+.2f}",
        ">TPOT error": f"{tpot:+.2%}",
        ">CPU µs a chunk": statistics.median(it.cpu_us_per_chunk for it in runs),
        ">Seconds to the first request": statistics.median(it.wait_s for it in runs),
        "Broken streams missed": ", ".join(missed) or "none",
    }


def thousand() -> Table:
    done = run("servemark", MANY, 1000)
    summary = json.loads(done.output)
    row: Row = {
        ">Tokens a second": summary["stream"]["output_tokens_per_s"],
        ">TTFT error, ms": f"{done.reported.ttft_ms - done.kept['ttft_ms']:+.2f}",
        ">TPOT ms": figure(done.reported.tpot_ms, 4),
        ">Core busy": f"{summary['generator']['busy_share']:.0%}",
        "Flags": ", ".join(summary["flags"]),
    }
    return Table.of("1,000 streams of 50 chunks a second, on one core", [row])
