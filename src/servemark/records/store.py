"""One SQLite file per run. Each result is its own transaction, and none is ever overwritten."""

import contextlib
import fcntl
import gc
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from servemark.core.errors import InputError
from servemark.records.answers import Answers
from servemark.records.conditions import Conditions, Sealed, differences, seal
from servemark.records.measured import RELAYS, Machine, Run, Trial
from servemark.records.planned import Experiment, Setup
from servemark.records.training import Training

FILE = "results.db"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"SVMK")
_NAMES: dict[type, str] = {
    Run: "run",
    Trial: "trial",
    Training: "training",
    Answers: "answers",
    Sealed: "conditions",
}
"""What each record is called in the file, whatever its class is called."""
_KINDS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(kind) for kind, name in _NAMES.items()}
_SCHEMA = """CREATE TABLE records (
    kind TEXT NOT NULL, identity TEXT NOT NULL, status TEXT, zlib_json BLOB NOT NULL,
    UNIQUE (kind, identity))"""


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    path = folder / FILE
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot use {path}: {error}. Finished trials are safe. Free some space or fix the "
            "permissions, then run the same command again."
        ) from None
    except (sqlite3.DatabaseError, zlib.error, ValidationError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or is not servemark's: {cause}.") from None


@contextlib.contextmanager
def _database(folder: Path) -> Iterator[sqlite3.Connection]:
    with _explained(folder):
        db = sqlite3.connect(folder / FILE, isolation_level=None, timeout=30)
        with contextlib.closing(db):
            yield db


def _is_started(db: sqlite3.Connection, folder: Path) -> bool:
    [(owner,)], [(version,)] = (
        db.execute("PRAGMA application_id"),
        db.execute("PRAGMA user_version"),
    )
    if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
        return False
    if owner != _APPLICATION_ID:
        raise InputError(f"{folder / FILE} is another program's database. Choose another folder.")
    if version > FORMAT:
        raise InputError(
            f"{folder} holds results of format {version}, and this servemark reads up to "
            f"{FORMAT}. Upgrade servemark."
        )
    return True


def _load(db: sqlite3.Connection, kind: str) -> tuple[Any, ...]:
    rows = db.execute("SELECT zlib_json FROM records WHERE kind = ? ORDER BY rowid", (kind,))
    # Each trial brings thousands of samples, all of which the collector would walk again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return tuple(
            _corrected(_KINDS[kind].validate_json(zlib.decompress(blob))) for (blob,) in rows
        )
    finally:
        if collecting:
            gc.enable()


def _corrected(record: Any) -> Any:
    """Releases up to 0.2.0 called the bodies of `load --out` tensors, and took the usage of a
    container's client for the server's."""

    def named(setup: Setup) -> Setup:
        return replace(setup, payload="body") if setup.protocol in ("http", "grpc") else setup

    if isinstance(record, Run):
        setups = tuple(map(named, record.experiment.setups))
        return replace(record, experiment=replace(record.experiment, setups=setups))
    if not isinstance(record, Trial):
        return record
    program = next(iter(record.setup.deployment.command), "").rpartition("/")[2]
    if program in RELAYS or "go unmeasured" in record.settings.get("program", ""):
        usage = tuple(sample._replace(cpu_s=None, rss_bytes=None) for sample in record.usage)
        record = replace(record, usage=usage)
    return replace(record, setup=named(record.setup))


def _insert(db: sqlite3.Connection, record: Any, identity: str, status: str | None) -> None:
    kind = _NAMES[type(record)]
    blob = zlib.compress(_KINDS[kind].dump_json(record), 3)
    db.execute(
        "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT (kind, identity) DO UPDATE "
        "SET status = excluded.status, zlib_json = excluded.zlib_json WHERE status = 'skipped'",
        (kind, identity, status, blob),
    )


def read(folder: Path) -> Run:
    if (folder / FILE).is_file():
        with _database(folder) as db:
            if _is_started(db, folder):
                run: Run = _load(db, "run")[0]
                trials, training = (_latest(_load(db, kind)) for kind in ("trial", "training"))
                answers = next(iter(_load(db, "answers")), None)
                return replace(run, trials=trials, training=training, answers=answers)
    raise InputError(f"{folder} holds no results. Give the folder that a run named with --out.")


def _latest(results: tuple[Any, ...]) -> tuple[Any, ...]:
    """Earlier releases computed identities otherwise, so their skips can outlive a rerun."""
    return tuple({(result.setup, result.repetition): result for result in results}.values())


def identity(result: Trial | Training) -> str:
    """Of the stored keys alone. Defaults are left out, so that a new field changes no identity."""
    keys = _KINDS[_NAMES[type(result)]].dump_python(
        result, mode="json", include={"setup", "repetition"}, exclude_defaults=True
    )
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Writer:
    db: sqlite3.Connection
    folder: Path

    def save(self, result: Trial | Training) -> None:
        with _explained(self.folder):
            _insert(self.db, result, identity(result), result.status)

    def save_answers(self, answers: Answers) -> None:
        with _explained(self.folder):
            _insert(self.db, answers, "", None if answers.rows else "skipped")

    def count_trials(self) -> int:
        [(count,)] = self.db.execute("SELECT count(*) FROM records WHERE kind = 'trial'")
        return int(count)


@contextlib.contextmanager
def writing(
    folder: Path,
    experiment: Experiment,
    machine: Machine,
    reuse_empty: bool = False,
    conditions: Conditions | None = None,
) -> Iterator[Writer]:
    """Opens a folder for one experiment, alone. Refuses one that holds anything else."""
    if not (folder / FILE).exists() and (folder / "report.html").exists():
        raise InputError(f"{folder} holds a report.html that is not this run's. Use another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Use another --out."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is writing to {folder}. Wait, or use another --out."
            ) from None
        with _database(folder) as db:
            if (
                reuse_empty
                and _is_started(db, folder)
                and not db.execute(
                    "SELECT 1 FROM records WHERE kind NOT IN ('run', 'answers', 'conditions')"
                ).fetchall()
            ):
                db.execute("DROP TABLE records")
            if _is_started(db, folder):
                _require_same(folder, _load(db, "run")[0], experiment, machine)
            else:
                db.execute("BEGIN")
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                db.execute(_SCHEMA)
                started = datetime.now(UTC).isoformat(timespec="seconds")
                _insert(db, Run(experiment, machine, started), "", None)
                db.execute("COMMIT")
            if conditions is not None:
                quota = {"the CPU quota": str(machine.cpu_quota or "none")}
                _hold_to(db, folder, {**conditions, **quota})
            yield Writer(db, folder)


def _unlike(folder: Path, difference: str) -> InputError:
    return InputError(
        f"{folder} holds a different experiment: {difference}. Nothing was changed. "
        "Use another --out, or repeat the original command to resume."
    )


def _hold_to(db: sqlite3.Connection, folder: Path, conditions: Conditions) -> None:
    """Releases up to 0.2.0 stored none. Their folders are held to those of the next run."""
    if not (stored := _load(db, "conditions")):
        _insert(db, seal(conditions, os.urandom(16).hex()), "", None)
    elif found := differences(stored[0], conditions):
        more = f"; and {len(found) - 5} more" if len(found) > 5 else ""
        raise _unlike(folder, "; ".join(found[:5]) + more)


def _require_same(folder: Path, stored: Run, experiment: Experiment, machine: Machine) -> None:
    if difference := _difference(stored.experiment, experiment, "experiment"):
        raise _unlike(folder, difference)
    if (stored.machine.cpu, stored.machine.cores) != (machine.cpu, machine.cores):
        raise InputError(
            f"{folder} was measured on {stored.machine.cores} cores of {stored.machine.cpu}, and "
            f"this is {machine.cores} of {machine.cpu}. They must not be mixed: use another --out."
        )


def _difference(old: Any, new: Any, name: str) -> str | None:
    """The first place where two records differ."""
    if old == new:
        return None
    if is_dataclass(old) and is_dataclass(new):
        parts = [
            (getattr(old, f.name), getattr(new, f.name), f.name) for f in fields(old) if f.compare
        ]
    elif isinstance(old, tuple) and isinstance(new, tuple):
        parts = [(a, b, name) for a, b in zip(old, new, strict=False)]
        parts.append((len(old), len(new), f"the number of {name}"))
    elif name.endswith("_digest"):
        return f"the {name.removesuffix('_digest')} is not the same"
    else:
        return f"{name} was {old!r} and is now {new!r}"
    return next(filter(None, (_difference(*part) for part in parts)))
