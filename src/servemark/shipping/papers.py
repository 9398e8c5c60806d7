"""Everything in an export that is written for it: the image, the samples, the gate, the README."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from servemark.analysis.finding import interval
from servemark.analysis.proposal import percent
from servemark.catalog.protocols import PROTOCOLS, TRANSPORTS
from servemark.core import units
from servemark.hosting.bundle import PYTHON
from servemark.records.planned import ORIGINAL
from servemark.report import markdown
from servemark.shipping import manifests
from servemark.shipping.proving import RECORDS, Exchange, Proof
from servemark.shipping.shipment import PORT, USER, Shipment

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"text": markdown.escape, "word": shlex.quote}
_BOOKWORM_GLIBC = (2, 36)


def _base_image(shipment: Shipment) -> str:
    """What was compiled or chosen for one glibc may need it."""
    libc = tuple(map(int, re.findall(r"\d+", shipment.needs.libc)[:2]))
    release = "bookworm" if libc <= _BOOKWORM_GLIBC else "trixie"
    return f"python:{shipment.needs.python}-slim-{release}"


def _fidelity(shipment: Shipment) -> str:
    variant = shipment.deployment.variant
    found = next((it for it in shipment.run.experiment.variants if it.name == variant), None)
    if variant == ORIGINAL or not found:
        return "It serves the original model."
    noun = "prompts" if shipment.stack.generates else "rows"
    rows = f"{found.rows:,} {'generated ' * found.generated}{noun}"
    if found.status == "exact":
        return f"It serves the {variant} variant, which gave the original's answer on all {rows}."
    return f"It serves the {variant} variant, which is lossy: {percent(found.loss)} on {rows}."


def _sizing(shipment: Shipment) -> str:
    choice, sizing = shipment.choice, shipment.run.experiment.sizing
    if choice.doubt:
        return f"Do not size a fleet by its figures, because {choice.doubt}."
    most = choice.peak_replicas
    peak = f" They can scale to the {most:,} that the trace's peak needs." if most else ""
    if not choice.replicas:
        return f"The run had no --target-rate, so the manifests start from one replica.{peak}"
    return (
        f"For {sizing.target_rate:,.10g} requests a second with {sizing.headroom:.0%} headroom, "
        f"the manifests ask for {units.plural(choice.replicas, 'replica')}.{peak}"
    )


def statements(shipment: Shipment, proof: Proof) -> list[str]:
    """For the terminal and the README alike."""
    measured = shipment.choice.basis.counted[0].trial.settings.get("program")
    here = shipment.stack.version()
    changed = [f"It was measured on {measured}, but checked on {here}."] * (
        here not in ("", measured)
    )
    return [
        f"This is {shipment.choice.name}, byte for byte as it was measured. {shipment.choice.why}",
        _fidelity(shipment),
        f"Checked: a copy was installed and started in a clean place, and all "
        f"{proof.checked:,} of its replies {proof.how} ({', '.join(proof.exchanges)}).",
        *changed,
        _sizing(shipment),
    ]


def _figures(shipment: Shipment) -> Iterator[tuple[str, str]]:
    choice, run, deployment = shipment.choice, shipment.run, shipment.deployment
    if choice.capacity and run.experiment.objective:
        rate = f"{'at least ' * choice.basis.at_least}{units.figure(choice.capacity.value)}"
        label, thin = f"Capacity under {run.experiment.objective.label}", choice.basis.thin
        yield (
            label,
            f"{rate} requests a second ({interval(choice.capacity)})" + f". {thin}" * bool(thin),
        )
    if (cell := choice.loaded) and cell.ranked and (speed := cell.estimate()):
        rate = f"{'at least ' * cell.at_least}{units.figure(speed.value)}"
        yield f"Throughput at {cell.setup.label}", f"{rate} requests a second ({interval(speed)})"
        latencies = (f"{it} {units.figure(cell.centre(it))} ms" for it in ("p50", "p99"))
        yield "Latency under that load", ", ".join(latencies)
        if cell.streamed:
            times = (f"{it} {units.figure(cell.centre(it))} ms" for it in ("ttft.p50", "tpot.p50"))
            rate = f"{units.figure(cell.centre('tokens_per_s'))} a second"
            yield "Tokens under that load", ", ".join([rate, *times])
    if flags := dict.fromkeys([*choice.basis.flags, *(cell.flags if cell else ())]):
        yield "Flags", ", ".join(flags)
    if shipment.stack.generates:
        yield "Prompts", " ".join(deployment.prompting) or "those of a trace"
    else:
        yield "Rows in a request", f"{choice.basis.setup.batch:,}"
    worker = "slot" if shipment.stack.generates else "worker"
    sizes = {"core": deployment.cores, worker: deployment.workers, "thread": deployment.threads}
    yield "One replica", ", ".join(units.plural(count, noun) for noun, count in sizes.items())
    if deployment.replicas > 1:
        yield "Replicas that shared the load", str(deployment.replicas)
    if choice.peak_rss_bytes:
        yield "Peak memory of a replica", units.size(choice.peak_rss_bytes)
    settings = choice.basis.counted[0].trial.settings
    # One may be the place of a program on the machine that measured.
    yield from (
        (name[:1].upper() + name[1:], it) for name, it in settings.items() if it and it[0] != "/"
    )
    machine = run.machine
    yield "Machine", f"{machine.cpu}, {units.plural(machine.cores, 'core')}, {machine.system}"
    yield "Measured", f"{run.started[:10]}, by Servemark {machine.versions['servemark']}"


def _is_json(protocol: str) -> bool:
    return protocol not in PROTOCOLS or PROTOCOLS[protocol].encoding == "json"


def _sample(shipment: Shipment, protocol: str, exchange: Exchange, stem: str) -> dict[str, Any]:
    transport = "http" if protocol == RECORDS else TRANSPORTS[protocol]
    ending = "json" if _is_json(protocol) else "bin"
    return {
        "protocol": protocol,
        "transport": transport,
        "port": shipment.ports[shipment.purpose(transport)],
        "path": exchange.request.path,
        "headers": [f"{name}: {value}" for name, value in exchange.request.headers],
        **{side: f"sample/{stem}{side}.{ending}" for side in ("request", "reply")},
    }


def write_up(
    shipment: Shipment, proof: Proof, said: list[str], folder: Path, target: Path
) -> dict[str, str | bytes]:
    """By file name. `folder` holds the bundle already, and is to become `target`."""
    measured = shipment.protocols[0]
    easiest = min(proof.exchanges, key=lambda it: (it != RECORDS, not _is_json(it)))
    samples = {
        it: _sample(shipment, it, proof.exchanges[it], "" if it == easiest else f"{it}-")
        for it in (easiest, measured)
    }
    program = json.loads((folder / "bundle/bundle.json").read_bytes())["command"][0]
    kserve = manifests.kserve(shipment)
    facts = {
        "it": shipment,
        "said": said,
        "figures": list(_figures(shipment)),
        "sample": samples[easiest],
        "measured": samples[measured],
        "load": shipment.choice.loaded and shipment.choice.loaded.setup.load,
        "base": _base_image(shipment),
        "program": None if program == PYTHON else program,
        "holds": {name: (folder / name).exists() for name in ("origin", "packages")},
        "kserve": kserve,
        "cpu_target": manifests.cpu_target(shipment),
        # Anything else could be read as an expression in a workflow.
        "place": target.name if re.fullmatch(r"\w[\w.-]*", target.name) else "serving",
        "port": PORT,
        "user": USER,
    }
    files: dict[str, str | bytes] = {
        name: _TEMPLATES.get_template(f"{name}.jinja").render(facts)
        for name in ("Dockerfile", "README.md", "gate", "gate.yml")
    }
    files[".dockerignore"] = ".venv\n**/__pycache__\n"
    # A repository's own rules often leave out *.so, *.onnx and the like, or change line ends.
    files[".gitignore"] = "!*\n/.venv\n__pycache__\n"
    files[".gitattributes"] = "* -text\n"
    files["kubernetes.yaml"] = manifests.kubernetes(shipment)
    for protocol, sample in samples.items():
        exchange = proof.exchanges[protocol]
        files |= {sample["request"]: exchange.request.body, sample["reply"]: exchange.reply}
    return files | ({"kserve.yaml": kserve} if kserve else {})
