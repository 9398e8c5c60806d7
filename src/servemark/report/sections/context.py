"""What a reader needs in order to trust or repeat the run: flags, failures, settings, machine."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell
from servemark.analysis.flags import ADVICE
from servemark.analysis.overview import Overview
from servemark.core import units
from servemark.core.records import Trial
from servemark.report.document import Section, Table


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
        [flag, ", ".join(names), advice]
        for flag, advice in ADVICE.items()
        if (names := dict.fromkeys(cell.name for cell in cells if flag in cell.flags))
    ]
    if not rows:
        return Section("Flags", "No trial was flagged.")
    table = Table("Flags", ["Flag", "Deployments", "Advice"], rows, brief=True)
    return Section("Flags", "A flag is a reason to doubt a figure.", tables=[table])


def _unmeasured(trials: Sequence[Trial]) -> Section:
    counts = Counter((t.setup.deployment.name, t.status, t.reason or "") for t in trials)
    rows = [[name, status, str(count), reason] for (name, status, reason), count in counts.items()]
    logs = {t.setup.deployment.name: t.log_tail for t in trials if t.log_tail}
    columns = ["Deployment", "Status", ">Trials", "Reason"]
    return Section(
        "Failed and skipped trials",
        tables=[Table("Failed and skipped trials", columns, rows, brief=True)],
        logs=[(f"End of the log of {name}", tail) for name, tail in logs.items()],
    )


def _settings(overview: Overview) -> Section:
    experiment = overview.run.experiment
    digests = {"model": experiment.model_digest, "data": experiment.data_digest}
    general = [["model", experiment.model], ["seed", str(experiment.seed)]]
    general += [[f"{what} SHA-256", digest[:16]] for what, digest in digests.items() if digest]
    # Each setting lists every value that it took in the deployment's trials.
    taken: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for cell in overview.cells:
        for reading in cell.readings:
            if reading.trial.measurements:
                for key, value in _of_trial(reading.trial, len(cell.readings)).items():
                    taken[cell.name][key][value] = None
    each = {name: {k: ", ".join(v) for k, v in found.items()} for name, found in taken.items()}
    shared = dict(next(iter(each.values()), {}))
    shared = {k: v for k, v in shared.items() if all(own.get(k) == v for own in each.values())}
    tables = [
        Table("The whole run", ["Setting", "Value"], general + [list(i) for i in shared.items()])
    ]
    rows = [
        [name, "; ".join(f"{key}: {value}" for key, value in own.items() if key not in shared)]
        for name, own in each.items()
    ]
    if len(rows) > 1:
        tables.append(Table("Each deployment", ["Deployment", "Settings"], rows))
    return Section("Settings", tables=tables)


def _of_trial(trial: Trial, repetitions: int) -> dict[str, str]:
    deployment, load = trial.setup.deployment, trial.setup.load
    settings = {
        "repetitions": str(repetitions),
        "duration": units.duration(load.duration_s) if load.duration_s else None,
        "requests": f"{load.requests:,}" if load.requests else None,
        "arrivals": load.arrivals if load.rate else None,
        "warm-up": units.duration(load.warmup_s),
        "timeout": units.duration(load.timeout_s),
        "distinct inputs": str(trial.distinct_inputs),
        "Dask workers": str(len({part.worker for part in trial.measurements} - {None}) or ""),
        "stack": deployment.stack,
        "runtime": deployment.runtime,
        "protocol": trial.setup.protocol,
    }
    if not deployment.url:
        for name in ("cores", "workers", "threads", "replicas", "device"):
            settings[name] = str(getattr(deployment, name))
        wait = units.duration(deployment.batch_wait_s)
        settings["dynamic batching"] = (
            f"up to {deployment.max_batch} within {wait}" if deployment.max_batch else "off"
        )
        settings["response cache"] = "on" if deployment.cache else "off"
    return {key: value for key, value in {**settings, **trial.settings}.items() if value}
