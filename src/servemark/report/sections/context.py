"""What a reader needs in order to trust or repeat the run: flags, failures, settings, machine."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from servemark.analysis.cells import UNKNOWN, Cell, grouped
from servemark.analysis.flags import ADVICE
from servemark.analysis.overview import Overview
from servemark.core import units
from servemark.records.measured import Trial
from servemark.records.planned import ORIGINAL
from servemark.report.document import Row, Section, Table


def sections(overview: Overview) -> Iterator[Section]:
    yield _flags(overview.cells)
    if unmeasured := [trial for trial in overview.run.trials if trial.status != "ok"]:
        yield _unmeasured(unmeasured)
    yield _settings(overview)
    machine = overview.run.machine
    rows = [
        ["CPU", f"{machine.cpu}, {units.plural(machine.cores, 'core')} available"],
        *([["CPU quota", units.plural(machine.cpu_quota, "core")]] if machine.cpu_quota else []),
        ["Memory", units.size(machine.memory_bytes)],
        ["System", machine.system],
        *([name, version] for name, version in machine.versions.items()),
    ]
    yield Section("Machine", tables=[Table("", ["Item", "Value"], rows)])


def _flags(cells: Sequence[Cell]) -> Section:
    rows = [
        {"Flag": flag, "Deployments": ", ".join(names), "Advice": advice}
        for flag, advice in ADVICE.items()
        if (names := dict.fromkeys(cell.name for cell in cells if flag in cell.flags))
    ]
    if not rows:
        return Section("Flags", "No trial was flagged.")
    table = Table.of("Flags", rows, brief=True)
    return Section("Flags", "A flag is a reason to doubt a figure.", tables=[table])


def _unmeasured(trials: Sequence[Trial]) -> Section:
    counts = Counter((t.setup.deployment.name, t.status, t.reason or "") for t in trials)
    rows: list[Row] = [
        {"Deployment": name, "Status": status, ">Trials": count, "Reason": reason}
        for (name, status, reason), count in counts.items()
    ]
    logs = {
        f"End of the log of {t.setup.deployment.name}": t.log_tail for t in trials if t.log_tail
    }
    title = "Failed and skipped trials"
    return Section(title, tables=[Table.of(title, rows, brief=True)], logs=list(logs.items()))


def _settings(overview: Overview) -> Section:
    experiment = overview.run.experiment
    general = {
        "model": experiment.model,
        "seed": str(experiment.seed),
        "model SHA-256": experiment.model_digest[:16],
        "data SHA-256": experiment.data_digest[:16],
    }
    measured = (cell for cell in overview.cells if any(t.measurements for t in cell.trials))
    each = {name: _taken(own) for name, own in grouped(measured, lambda cell: cell.name).items()}
    first = next(iter(each.values()), {})
    shared = {k: v for k, v in first.items() if all(own.get(k) == v for own in each.values())}
    whole = [*_known(general), *shared.items()]
    tables = [Table("The whole run", ["Setting", "Value"], whole)]
    rows = [
        [name, "; ".join(f"{key}: {value}" for key, value in own.items() if key not in shared)]
        for name, own in each.items()
    ]
    if len(rows) > 1:
        tables.append(Table("Each deployment", ["Deployment", "Settings"], rows))
    return Section("Settings", tables=tables)


def _known(settings: Mapping[str, str | None]) -> list[tuple[str, str]]:
    return [(key, value) for key, value in settings.items() if value and value != UNKNOWN]


def _taken(cells: Sequence[Cell]) -> dict[str, str]:
    """Each setting with every value that it took in the trials."""
    measured = ((t, len(cell.trials)) for cell in cells for t in cell.trials if t.measurements)
    pairs = dict.fromkeys(pair for trial in measured for pair in _known(_of_trial(*trial)))
    return {k: ", ".join(v for _, v in own) for k, own in grouped(pairs, lambda p: p[0]).items()}


def _of_trial(trial: Trial, repetitions: int) -> dict[str, str | None]:
    deployment, load = trial.setup.deployment, trial.setup.load
    # A search gives its probes the time that the objective needs.
    sent = [probe.load for probe in trial.capacity.probes] if trial.capacity else []
    settings = {
        "repetitions": str(repetitions),
        "duration": units.duration(load.duration_s) if load.duration_s else None,
        "requests": f"{load.requests:,}" if load.requests else None,
        "arrivals": load.arrivals if load.rate else None,
        "warm-up": units.duration(load.warmup_s),
        "timeout": ", ".join(dict.fromkeys(units.duration(s.timeout_s) for s in sent or [load])),
        # Prompts are filled in afresh for each request.
        "distinct inputs": None if trial.lengths else str(trial.distinct_inputs),
        "Dask workers": str(len({part.worker for part in trial.measurements} - {None}) or ""),
        "stack": deployment.stack,
        "runtime": deployment.runtime,
        "protocol": trial.setup.protocol,
        "variant": deployment.variant if deployment.variant != ORIGINAL else None,
    }
    if not deployment.url:
        for name in ("cores", "workers", "threads", "replicas", "device"):
            settings[name] = str(getattr(deployment, name))
        settings["Python"] = deployment.python
        if deployment.context:
            settings |= {"slots": settings.pop("workers"), "context": str(deployment.context)}
            return settings | trial.settings
        wait = units.duration(deployment.batch_wait_s)
        settings["dynamic batching"] = (
            f"up to {deployment.max_batch} within {wait}" if deployment.max_batch else "off"
        )
        settings["response cache"] = "on" if deployment.cache else "off"
    return settings | trial.settings
