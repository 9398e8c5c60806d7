"""Restores the measured server from a results folder, proves it, and writes the rest around it."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

from servemark import results
from servemark.analysis.choice import Choice, choose
from servemark.catalog.protocols import OF_LANGUAGE
from servemark.catalog.stacks import STACKS
from servemark.core.errors import InputError
from servemark.experiment import keeping
from servemark.hosting import archive, standalone
from servemark.hosting.bundle import write_files
from servemark.shipping import folder, papers, proving
from servemark.shipping.shipment import Shipment


def _digests(choice: Choice) -> tuple[str, str | None]:
    """Of the bundle and of the sample. Every figure that is quoted must be of that one bundle."""
    cells = filter(None, (choice.basis, choice.loaded))
    trials = [reading.trial for cell in cells for reading in cell.counted]
    bundle, sample = trials[-1].bundle, trials[-1].sample
    answered = sample or choice.basis.setup.protocol in OF_LANGUAGE
    if not (answered and bundle and all(it.bundle for it in trials)):
        raise InputError(
            f"these results do not hold the server that was measured as {choice.name}. Releases up "
            "to 0.2.0 kept none, and a full disk keeps none. Measure again with another --out."
        )
    if any(it.bundle != bundle for it in trials):
        raise InputError(
            f"the trials of {choice.name} ran on different files: the model, a package or "
            "servemark changed during the run. Measure again with another --out."
        )
    return bundle, sample


def export(source: Path, target: Path, name: str | None) -> dict[str, Any]:
    overview = results.overview(source)
    choice = choose(overview, name)
    setup, (digest, sample) = choice.basis.setup, _digests(choice)
    if setup.deployment.stack not in STACKS:
        raise InputError(f"install the package that offers the stack {setup.deployment.stack}.")
    with folder.replacing(target) as new:
        archive.restore(source, digest, new)
        if (needs := keeping.read_needs(new)).obstacle:
            raise InputError(
                f"{choice.name} cannot be exported: {needs.obstacle}, then measure again."
            )
        (new / keeping.NEEDS).unlink()
        shipment = Shipment(overview.run, choice, digest, needs)
        if lacking := shipment.stack.lacks():
            raise InputError(f"{choice.name} cannot be checked on this machine: {lacking}.")
        launcher: dict[str, str | bytes] = {
            "serve": Path(standalone.__file__).read_bytes(),
            "serve.json": json.dumps(shipment.settings(), indent=2),
        }
        write_files(launcher, new)
        if sample:
            proof = proving.prove(new, shipment, *keeping.read_sample(source, sample))
        else:
            proof = proving.prove_writing(new, shipment)
        said = papers.statements(shipment, proof)
        write_files(papers.write_up(shipment, proof, said, new, target), new)
        for program in ("serve", "gate"):
            (new / program).chmod(0o755)
        speed = choice.loaded.estimate() if choice.loaded and choice.loaded.ranked else None
        summary = {
            "servemark": metadata.version("servemark"),
            "deployment": setup.deployment.name,
            **{key: getattr(setup.deployment, key) for key in ("variant", "stack", "runtime")},
            "protocol": setup.protocol,
            "bundle": digest,
            "checked": proof.checked,
            "throughput_rps": speed and speed.value,
            "interval": speed and speed.bounds and list(speed.bounds),
            "capacity_rps": choice.capacity and choice.capacity.value,
            "replicas": choice.replicas,
            "doubt": choice.doubt,
            "notes": said,
        }
        folder.record(new, summary)
    return {"folder": str(target), **summary}
