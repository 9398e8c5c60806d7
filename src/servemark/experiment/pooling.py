"""The conditions of a whole plan, under which a run may be resumed."""

import hashlib
from pathlib import Path

from servemark.catalog.stacks import STACKS
from servemark.experiment import conditions, mentions
from servemark.experiment.plan import Plan
from servemark.records.conditions import Conditions


def conditions_of(plan: Plan, scheduler: str | None) -> Conditions:
    found = {**_of_requests(plan), **conditions.of_generator(scheduler)}
    found["together"] = str(plan.together)
    for name, endpoint in plan.endpoints.items():
        reached = conditions.of_endpoints([endpoint])
        found |= {f"{what} of {name}": it for what, it in reached.items()}
    for stack in {setup.deployment.stack for setup in plan.trial_s}:
        if version := STACKS[stack].version():
            found[f"the program of {stack}"] = version
    found |= conditions.of_models(variant.model for variant in plan.variants)
    commands = dict.fromkeys(setup.deployment.command for setup in plan.experiment.setups)
    served = [file for words in commands for file in mentions.of_command(words, Path.cwd())]
    return {**found, **conditions.of_files("the command's file", served, Path.cwd())}


def _of_requests(plan: Plan) -> dict[str, str | bytes]:
    """Of the user's own bodies and prompts. A deployment's several workloads share each name."""
    sent = {
        (it.deployment.name, it.protocol, it.repeats, it.load.replay): it for it in plan.trial_s
    }
    found: dict[str, str | bytes] = {}
    for setup in sent.values():
        if not (asking := plan.asking(setup)):
            continue
        whose = "" if STACKS[setup.deployment.stack].runtimes else f" of {setup.deployment.name}"
        endpoints, workload, _ = asking.of(setup)
        for what, it in conditions.of_load(asking.options_for(setup), endpoints, workload).items():
            before = found.get(what + whose)
            found[what + whose] = hashlib.sha256(repr((before, it)).encode()).digest()
    return found
