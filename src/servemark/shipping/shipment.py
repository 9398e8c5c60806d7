"""What is known of the server that is being exported."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from servemark.analysis.choice import Choice
from servemark.catalog.protocols import TRANSPORTS
from servemark.catalog.recipe import Stack
from servemark.catalog.runtimes import RUNTIMES
from servemark.catalog.stacks import STACKS
from servemark.core import tracking
from servemark.experiment.keeping import Needs
from servemark.records.measured import Run
from servemark.records.planned import Deployment

PORT = 8000
USER = 65532


@dataclass(frozen=True)
class Shipment:
    run: Run
    choice: Choice
    digest: str
    needs: Needs

    @property
    def deployment(self) -> Deployment:
        return self.choice.basis.setup.deployment

    @property
    def stack(self) -> Stack:
        return STACKS[self.deployment.stack]

    @property
    def slug(self) -> str:
        """The model's name as Kubernetes and image registries take one."""
        stem = self.run.experiment.model.rpartition(".")[0] or self.run.experiment.model
        plain = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode().lower()
        # A Service's name begins with a letter.
        name = re.sub(r"^(?=\d)", "model-", "-".join(re.findall(r"[a-z0-9]+", plain)))
        return name[:40].rstrip("-") or "model"

    @property
    def protocols(self) -> list[str]:
        """Those in which this bundle gave right answers, the chosen one first."""
        proven = (t for t in self.run.trials if t.bundle == self.digest and t.status == "ok")
        return list(
            dict.fromkeys([self.choice.basis.setup.protocol, *(t.setup.protocol for t in proven)])
        )

    @property
    def speaks_http(self) -> bool:
        spoken = self.stack.speaks(self.deployment.runtime)
        return any(TRANSPORTS[it] == "http" for it in spoken)

    def purpose(self, transport: str) -> str:
        return "any" if "any" in self.stack.ports else transport

    @property
    def ports(self) -> dict[str, int]:
        """By purpose, those that take requests. The measured protocol's is first."""
        first = self.purpose(TRANSPORTS[self.protocols[0]])
        public = dict.fromkeys([first, *(it for it in self.stack.ports if it in ("http", "grpc"))])
        return {purpose: PORT + n for n, purpose in enumerate(public)}

    @property
    def health(self) -> str:
        return self.stack.health.format(name=self.deployment.model_name) * self.speaks_http

    @property
    def system(self) -> tuple[str, ...]:
        return *self.stack.system, *RUNTIMES[self.deployment.runtime].system

    def settings(self) -> dict[str, Any]:
        """What `serve` reads."""
        transports = {it: TRANSPORTS[it] for it in self.protocols}
        if self.stack.takes_records and self.speaks_http:
            transports["/predict"] = "http"
        return {
            "python": self.needs.python,
            "platform": self.needs.platform,
            "origin": self.needs.origin,
            "native": self.stack.native,
            "ports": list(self.ports),
            "private_ports": [it for it in self.stack.ports if it not in self.ports],
            "protocols": {it: (kind, self.purpose(kind)) for it, kind in transports.items()},
            "health": self.health,
            "env": tracking.OFF,
        }
