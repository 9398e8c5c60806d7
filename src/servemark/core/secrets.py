"""Finds secrets in a text, however it escapes or cuts them.

The text is unescaped in every order, and searched for every short piece of a secret. So a token
is found in a URL inside JSON, and also when only its start is left.
"""

import html
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

PIECE = 8
"""So many bytes in a row of a secret are hidden wherever they stand."""
SHORTEST = 4
"""A shorter secret is hidden only as a word: a value of 1 must not blank every such digit."""
LAYERS = 3
HIDDEN = b"[hidden]"

_VARIABLE = re.compile(r"(?i)(TOKEN|SECRET|PASSW(OR)?D|(API|ACCESS|SECRET|PRIVATE)_?KEY)$")
_IN_URL = re.compile(r"(?i)https?://([^/@\s]+)@|://[^/@\s:]*:([^/@\s]+)@")
# Forms write a space as +, base64 for URLs has - and _ for + and /, and some servers change case.
_ALIKE = bytes.maketrans(b"+-\t\r\n/", b"     _").lower()
_AFTER_A_CUT = b"\\%&\"'.\xe2\xef"
"""What follows where a text was cut: part of an escape, a quote, an ellipsis, or U+FFFD."""


def _character(number: int) -> bytes:
    return chr(min(number, 0x10FFFF)).encode(errors="surrogatepass")


def _backslashed(found: re.Match[bytes]) -> bytes:
    high, low, point, byte, octal, other = found.groups(b"")
    if high:
        return _character(0x10000 + (int(high, 16) - 0xD800 << 10) + int(low, 16) - 0xDC00)
    if point:
        return _character(int(point[1:].strip(b"{}"), 16))
    if byte or octal:
        return bytes([int(byte, 16) if byte else int(octal, 8)])
    return b" " if other in b"trn" else other


_ESCAPES: dict[re.Pattern[bytes], Callable[[re.Match[bytes]], bytes]] = {
    re.compile(
        rb"\\(?:u([dD][89abAB]HH)\\u([dD][c-fC-F]HH)|(uH{4}|u\{H{1,6}\}|UH{8})|x(HH)|([0-3][0-7]{2})"
        rb"|([\W_trn]))".replace(b"H", b"[0-9a-fA-F]")
    ): _backslashed,
    re.compile(rb"%([0-9a-fA-F]{2})"): lambda found: bytes([int(found[1], 16)]),
    re.compile(rb"&#?\w{1,32};"): lambda found: html.unescape(found[0].decode()).encode(),
}


class _Needles(NamedTuple):
    pieces: frozenset[bytes]
    starts: frozenset[bytes]
    words: re.Pattern[bytes] | None


def in_environment() -> list[str]:
    """The values that their names, or their place in a URL, give away as credentials."""
    found = [value for name, value in os.environ.items() if _VARIABLE.search(name)]
    found += ["".join(it) for value in os.environ.values() for it in _IN_URL.findall(value)]
    # Shorter ones are placeholders and switches, such as "test" and "false".
    return [value for value in found if len(value) >= PIECE]


def without_passwords(text: str) -> str:
    """Of any URL in it."""
    return _IN_URL.sub(lambda found: found[0].partition("//")[0] + "//", text)


def hide(text: str, secrets: Iterable[str]) -> str:
    content, kept, at = text.encode(errors="surrogatepass"), [], 0
    for start, end in spans(content, secrets):
        kept.append(content[at:start])
        at = end
    return HIDDEN.join([*kept, content[at:]]).decode(errors="replace")


def spans(content: bytes, secrets: Iterable[str]) -> list[tuple[int, int]]:
    """Where secrets stand, in order and apart."""
    if not (known := tuple(secrets)):
        return []
    needles, joined = _needles(known), list[tuple[int, int]]()
    found = {
        (origins[start], origins[end])
        for reading, origins in _readings(content)
        for start, end in _matches(reading.translate(_ALIKE), needles)
    }
    for start, end in sorted(found):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


@lru_cache(8)
def _needles(secrets: tuple[str, ...]) -> _Needles:
    forms = set()
    for secret in filter(None, map(str.strip, secrets)):
        sent = secret.encode(errors="surrogatepass")
        # Many servers take a header for Latin-1, and Python's \xe9 is a letter, not a byte.
        for text in (secret, sent.decode("latin-1")):
            forms |= {text.encode(code, "backslashreplace") for code in ("utf-8", "latin-1")}
    forms = {form.translate(_ALIKE) for form in forms}
    long = [form for form in forms if len(form) >= SHORTEST]
    short = b"|".join(map(re.escape, filter(bytes.strip, forms.difference(long))))
    return _Needles(
        frozenset(it[n : n + PIECE] for it in long for n in range(max(0, len(it) - PIECE) + 1)),
        frozenset(it[:n] for it in long for n in range(SHORTEST, PIECE)),
        re.compile(rb"(?<![a-z0-9])(?:%b)(?![a-z0-9])" % short) if short else None,
    )


def _matches(text: bytes, needles: _Needles) -> Iterator[tuple[int, int]]:
    pieces: Iterable[bytes] = needles.pieces
    if len(needles.pieces) > len(text):
        sizes = range(SHORTEST, PIECE + 1)
        pieces = needles.pieces & {text[n : n + size] for n in range(len(text)) for size in sizes}
    for piece in pieces:
        at = -1
        while (at := text.find(piece, at + 1)) >= 0:
            yield at, at + len(piece)
    if needles.words:
        yield from (found.span() for found in needles.words.finditer(text))
    for end in range(max(0, len(text) - 4 * PIECE), len(text) + 1):
        for start in range(max(0, end - PIECE), end) if text[end : end + 1] in _AFTER_A_CUT else ():
            if text[start:end] in needles.starts:
                yield start, end


def _readings(content: bytes) -> Iterator[tuple[bytes, Sequence[int]]]:
    """Each way to unescape it, with the place in `content` of each byte and of the end."""
    seen = set()

    def from_here(
        text: bytes, origins: Sequence[int], layers: int
    ) -> Iterator[tuple[bytes, Sequence[int]]]:
        yield text, origins
        for pattern, meaning in _ESCAPES.items() if layers else ():
            plain, places, at = bytearray(), list[int](), 0
            for found in pattern.finditer(text):
                if (meant := meaning(found)) != found[0]:
                    plain += text[at : found.start()] + meant
                    places += [*origins[at : found.start()], *[origins[found.start()]] * len(meant)]
                    at = found.end()
            if at and (key := (unescaped := bytes(plain) + text[at:], layers)) not in seen:
                seen.add(key)
                yield from from_here(unescaped, [*places, *origins[at:]], layers - 1)

    return from_here(content, range(len(content) + 1), LAYERS)
