"""What can change a result beyond the experiment's own keys, kept without its secrets."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

Conditions = Mapping[str, str | bytes]
"""By what a refusal calls each. Text is stored as it is; bytes may hold a secret, and never are."""

MOST_NAMED = 24
"""Each hash takes about 50 ms, on purpose, so any further conditions share one."""
_OTHERS = "one of the other files or headers"


@dataclass(frozen=True)
class Sealed:
    salt: str
    plain: dict[str, str]
    hashed: dict[str, str]
    """Empty for those that share a hash."""


def seal(conditions: Conditions, salt: str) -> Sealed:
    """The hash is salted and slow, since a password may be short enough to guess."""

    def slowly(name: str, value: bytes) -> str:
        own = f"{salt}{name}".encode()
        return hashlib.scrypt(value, salt=own, n=2**14, r=8, p=1, dklen=16).hex()

    secret = [(name, it) for name, it in conditions.items() if isinstance(it, bytes)]
    hashed = {name: slowly(name, value) for name, value in secret[:MOST_NAMED]}
    if others := secret[MOST_NAMED:]:
        joined = b"".join(hashlib.sha256(value).digest() for _, value in others)
        hashed |= {name: "" for name, _ in others} | {_OTHERS: slowly(_OTHERS, joined)}
    return Sealed(salt, {n: it for n, it in conditions.items() if isinstance(it, str)}, hashed)


def differences(stored: Sealed, conditions: Conditions) -> list[str]:
    now = seal(conditions, stored.salt)
    old, new = stored.plain | stored.hashed, now.plain | now.hashed
    found = [f"{name} is new" for name in new if name not in old]
    found += [f"{name} is gone" for name in old if name not in new]
    for name in new:
        shifted = name == _OTHERS and found
        if old.get(name) and new[name] and old[name] != new[name] and not shifted:
            told = f"was {old[name]} and is now {new[name]}"
            found.append(f"{name} {told if name in now.plain else 'is not the same'}")
    return found
