"""Builds stored records with chosen figures."""

from collections import Counter

from servemark.records.histogram import Histogram, pack
from servemark.records.load import Load
from servemark.records.measured import Machine, Run, Trial
from servemark.records.measurement import Measurement
from servemark.records.planned import Deployment, Experiment, Setup

MACHINE = Machine("Test CPU", 2, 1 << 33, "Linux", {"servemark": "0.1.0"})


def histogram(values_ns):
    counts = Counter(values_ns)
    return Histogram(pack(counts), len(values_ns), sum(values_ns), min(counts), max(counts))


def setup(name, protocol="clustering-grpc", batch=1, load=None, **deployment):
    deployment = Deployment(name, **{"stack": "grpcio", "runtime": "linfa", **deployment})
    return Setup(deployment, protocol, "tensor", batch, load or Load(64, duration_s=1.0))


def trials(of, rates, latency_ms=2.0, **measured):
    def seen(rate):
        ns = int(latency_ms * 1e6)
        counts = dict.fromkeys(("sent", "ok", "verified", "ok_in_window"), round(rate))
        latency = Histogram(pack({ns: round(rate)}), round(rate), ns * round(rate), ns, ns)
        common = {
            "window_s": 1.0,
            "latency_by_group": (latency,),
            "peak_in_flight": of.load.concurrency or 1,
        }
        return Measurement(**{**counts, **common, **measured})

    return [Trial(of, index, "ok", measurements=(seen(rate),)) for index, rate in enumerate(rates)]


def run(*groups, machine=MACHINE):
    everything = tuple(trial for group in groups for trial in group)
    setups = tuple(dict.fromkeys(trial.setup for trial in everything))
    experiment = Experiment("test", "kmeans", setups=setups, repeat=len(groups[0]))
    return Run(experiment, machine, "2026-01-02T03:04:05+00:00", everything)
