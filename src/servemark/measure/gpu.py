"""Reads an NVIDIA GPU's counters through NVML. They cover the whole device, not one process."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from servemark.core.errors import InputError
from servemark.records.measured import Usage


def reader() -> Callable[[Usage], Usage]:
    """Adds the first visible GPU's figures to a sample: that is the one the runtimes use."""
    try:
        import pynvml
    except ImportError:
        raise InputError('device = "cuda" needs the extra `gpu`: pip install ".[gpu]"') from None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    # CUDA counts from the fastest device unless told to count as NVML does. Servers inherit this.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    try:
        pynvml.nvmlInit()
        if visible.isdecimal():
            device = pynvml.nvmlDeviceGetHandleByIndex(int(visible))
        else:
            device = pynvml.nvmlDeviceGetHandleByUUID(visible)
    except pynvml.NVMLError as error:
        raise InputError(
            f'device = "cuda", but no NVIDIA GPU answers ({error}). '
            "Check nvidia-smi, or leave device out."
        ) from None

    def read(counter: Callable[[Any], Any]) -> Any:
        """Older cards have no energy counter, and a card divided by MIG no utilisation."""
        try:
            return counter(device)
        except pynvml.NVMLError:
            return None

    def add(usage: Usage) -> Usage:
        # Version 1 counts the driver's reserve as used, which nvidia-smi does not. Version 2 came
        # with driver 510.
        memory = read(partial(pynvml.nvmlDeviceGetMemoryInfo, version=pynvml.nvmlMemory_v2))
        busy = read(pynvml.nvmlDeviceGetUtilizationRates)
        millijoules = read(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return usage._replace(
            gpu_bytes=memory and memory.used,
            gpu_percent=busy and busy.gpu,
            gpu_joules=millijoules and millijoules / 1000,
        )

    return add
