"""How truly shaped loads arrive, by nginx's own log, and the memory that a long trace takes.

`python -m benchmarks.traffic` prints a Markdown table for each.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peer import nginx
from benchmarks.tools import _run
from servemark.report import markdown
from servemark.report.document import Row, Table

STAGES = ("1000:5s", "1000..10000:5s", "10000:10s", "20000:2s", "500:5s")
_LINES: dict[str, tuple[str, Callable[[datetime], str]]] = {
    "CSV": ("timestamp,path,status\n", lambda at: f"{at:%FT%T}.MILLIS+00:00,/predict,200\n"),
    "JSONL": ("", lambda at: f'{{"ts": {at.timestamp():.0f}.MILLIS, "path": "/predict"}}\n'),
    "nginx log": (
        "",
        lambda at: f'10.0.0.1 - - [{at:%d/%b/%Y:%T %z}] "POST /predict HTTP/1.1" 200 20 "-" "x"\n',
    ),
}


def _load(url: str, *options: object) -> tuple[dict[str, Any], int]:
    """The summary, and the process's peak memory."""
    text, _, peak, _ = _run(
        [sys.executable, "-m", "servemark", "load", url, "--json", *options], {}
    )
    return json.loads(text), peak


def _staged(*stages: str) -> list[str]:
    return [f"--stage={stage}" for stage in stages]


def arrivals(folder: Path) -> Table:
    with nginx(folder, log := folder / "arrivals") as peer:
        summary, _ = _load(peer.rest_url, *_staged(*STAGES))
        time.sleep(0.5)
    # The log begins with the request that checks the server.
    logged = np.loadtxt(log)[-summary["sent"] :]
    ends = [logged[0] + it["start_s"] + it["duration_s"] for it in summary["stages"]]
    counts = np.diff(logged.searchsorted(ends), prepend=0).tolist()
    rows: list[Row] = [
        {
            "Stage": it["label"],
            ">Planned": (planned := round(it["planned_rps"] * it["duration_s"])),
            ">Arrived": count,
            ">Error": f"{count / planned - 1:+.2%}",
        }
        for it, count in zip(summary["stages"], counts, strict=True)
    ]
    return Table.of("Arrivals in each stage, as the server logged them", rows)


def lag(folder: Path) -> Table:
    np.savetxt(trace := folder / "even.csv", np.arange(100_000) / 10_000, "%.4f")
    with nginx(folder) as peer:
        loads = {"stage": _staged("10000:10s"), "trace": ["--trace", str(trace)]}
        summaries = {name: _load(peer.rest_url, *options)[0] for name, options in loads.items()}
    rows: list[Row] = [
        {"Load": name, ">Sent": it["sent"], ">p99 lag, ms": it["generator"]["lag_p99_ms"]}
        for name, it in summaries.items()
    ]
    return Table.of("Lag at 10,000 req/s", rows)


def memory(folder: Path, seconds: int = 50_000, rps: int = 200) -> Table:
    rows: list[Row] = []
    for name, (header, line) in _LINES.items():
        with (trace := folder / "long").open("w") as file:
            file.write(header)
            for second in range(seconds):
                text = line(datetime.fromtimestamp(1_767_225_600 + second, UTC))
                file.writelines(text.replace("MILLIS", f"{n * 1000 // rps:03}") for n in range(rps))
        with nginx(folder) as peer:
            started = time.monotonic()
            summary, peak = _load(peer.rest_url, "--trace", trace, "--speed", seconds / 20)
            other_s = time.monotonic() - started - summary["duration_s"]
        due = summary["sent"] + summary["unsent"]
        row = {">Sent": summary["sent"], ">Peak MB": peak / 1e6, ">Reading, s": other_s}
        rows.append({"Format": name, ">Due": due, **row})
    return Table.of(f"A trace of {seconds * rps:,} lines, squeezed into 20 s", rows)


if __name__ == "__main__":
    parts: dict[str, Callable[[Path], Table]] = {"arrivals": arrivals, "lag": lag, "memory": memory}
    parser = argparse.ArgumentParser("python -m benchmarks.traffic")
    parser.add_argument("--only", action="append", choices=parts)
    for part in parser.parse_args().only or parts:
        with tempfile.TemporaryDirectory() as scratch:
            table = parts[part](Path(scratch))
        print(f"{table.title}\n\n{markdown.table(table)}\n", flush=True)
