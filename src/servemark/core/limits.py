"""Limits on what a user may ask for. docs/limits.md lists them."""

from servemark.core.errors import InputError

MIB = 1 << 20

CONFIG_BYTES = 1 * MIB
TEXT_DATA_BYTES = 256 * MIB
DATA_BYTES = 4096 * MIB
PAYLOAD_BYTES = 1024 * MIB
MESSAGE_BYTES = 256 * MIB
BATCH_BYTES = 128 * MIB
EVENT_BYTES = 16 * MIB
NESTING = 100
STAGES = 100
ROUTES = 100
TRIALS = 10_000
CONCURRENCY = 100_000
THREADS = 256
RATE = 10_000_000
REQUESTS = 10**12
SECONDS = 24 * 3600
BATCH = 100_000
INPUTS = 1_000_000
LARGEST_VALUE = 1e150
"""In data and in centroids. Beyond it, a square overflows."""


def within(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} is {value:,}, but must be from {least:,} to {most:,}.")


def check_batch(batch: int, size_bytes: int) -> None:
    if size_bytes > BATCH_BYTES:
        limit = f"{BATCH_BYTES // MIB} MiB"
        raise InputError(f"a batch of {batch:,} is over the limit of {limit}. Use a smaller one.")
