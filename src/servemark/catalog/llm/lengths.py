"""Lengths in tokens, as a user writes them."""

import random
import re
from statistics import NormalDist

from servemark.core import limits
from servemark.core.errors import InputError

MOST_TOKENS = 10_000_000
_FORM = re.compile(r"(\d{1,12})(?:(\.\.|~)(\d{1,12}))?")


def drawn(option: str, text: str, count: int, seed: int) -> list[int]:
    """One length for `128`. For `100..400` or `200~50`, `count` even quantiles, shuffled."""
    if not (form := _FORM.fullmatch("".join(text.split()))):
        raise InputError(
            f"{option} is {text!r}. Write a length (128), a range (100..400), or a mean and a "
            "deviation (200~50)."
        )
    first, sign, second = int(form[1]), form[2], int(form[3] or 0)
    limits.within(option, first, 1, MOST_TOKENS)
    shares = [(index + 0.5) / count for index in range(count)]
    if sign == "..":
        limits.within(f"the end of {option}", second, first, MOST_TOKENS)
        lengths = [first + int(share * (second - first + 1)) for share in shares]
    elif second:
        limits.within(f"the deviation of {option}", second, 0, first)
        lengths = [max(1, round(NormalDist(first, second).inv_cdf(share))) for share in shares]
    else:
        return [first]
    random.Random(f"{option} {seed}").shuffle(lengths)
    return lengths
