"""A language model in a GGUF file. Only its header is read here: llama.cpp runs it.

The format is in docs/gguf.md of github.com/ggml-org/ggml.
"""

import hashlib
import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

from servemark.catalog.models.model import Language, Model
from servemark.core.errors import InputError
from servemark.core.tensors import Signature

MAGIC, FORMAT = b"GGUF", "gguf"
MOST_ENTRIES = 5_000_000
"""In the whole header. The largest vocabularies, with their merges, have under a million."""
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_TEXT, _ARRAY = 8, 9
_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})\.gguf")
_BLOCKS = {0: (1, 4), 1: (1, 2), 2: (32, 18), 8: (32, 34), 12: (256, 144), 14: (256, 210)}
"""For the usual kinds of tensor, the values in a block and its bytes."""
_FEWEST_BITS = 1


class _Header:
    def __init__(self, content: mmap.mmap) -> None:
        self._content, self.at, self._left = content, len(MAGIC), MOST_ENTRIES

    def number(self, code: str) -> Any:
        [value] = struct.unpack_from(f"<{code}", self._content, self.at)
        self.at += struct.calcsize(code)
        return value

    def count(self, code: str = "Q") -> range:
        self._left -= (count := self.number(code))
        if self._left < 0:
            raise ValueError(f"its header has more than the limit of {MOST_ENTRIES:,} entries")
        return range(count)

    def text(self) -> str:
        """Its beginning, which is all of a key or a name."""
        size, start = self.number("Q"), self.at
        self.at += size
        return self._content[start : start + min(size, 200)].decode(errors="replace")

    def value(self, kind: int) -> Any:
        """An array is passed over."""
        if kind != _ARRAY:
            return self.text() if kind == _TEXT else self.number(_NUMBERS[kind])
        kind, items = self.number("I"), self.count()
        if kind == _TEXT:
            for _ in items:
                self.text()
        else:
            self.at += len(items) * struct.calcsize(_NUMBERS[kind])
        return None

    def tensor_end(self) -> int:
        """From the start of the data. For an unusual kind, the least that it can be."""
        self.text()
        size = math.prod(self.number("Q") for _ in self.count("I")[:4])
        values, each = _BLOCKS.get(self.number("I"), (8, _FEWEST_BITS))
        return int(self.number("Q") + size // values * each)


def _keys(content: mmap.mmap) -> dict[str, Any]:
    header = _Header(content)
    if (version := header.number("I")) not in (2, 3):
        raise ValueError(f"it gives version {version} of the format, and not 2 or 3")
    tensors, entries = header.count(), header.count()
    keys = {header.text(): header.value(header.number("I")) for _ in entries}
    data_bytes = max((header.tensor_end() for _ in tensors), default=0)
    padding = -header.at % int(keys.get("general.alignment") or 32) if tensors else 0
    if (size := header.at + padding + data_bytes) > len(content):
        raise ValueError(f"it is cut short, with {len(content):,} bytes of at least {size:,}")
    return keys


def _read(path: Path) -> tuple[dict[str, Any], bytes]:
    """Its header's keys, and its digest."""
    try:
        with path.open("rb") as file:
            if (start := file.read(64))[:4] != MAGIC:
                pointer = ": it is a Git LFS pointer" * (b"git-lfs" in start)
                raise InputError(f"{path} is not a GGUF file{pointer}. Download it again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                keys = _keys(content)
            file.seek(0)
            return keys, hashlib.file_digest(file, "sha256").digest()
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, struct.error, KeyError, OverflowError) as error:
        cause = error if type(error) is ValueError else "its header is cut short or garbled"
        raise InputError(f"{path} is damaged: {cause}. Download or convert it again.") from None


def is_gguf(source: str) -> bool:
    """By its content too, since Ollama keeps such files under their digests."""
    if (path := Path(source)).suffix.lower() == ".gguf":
        return not path.is_dir()
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4) == MAGIC
    except OSError:
        return False


def parts(path: Path) -> list[Path]:
    """A large model comes as several numbered files, which llama.cpp finds from the first."""
    if not (split := _PART.fullmatch(path.name)):
        return [path]
    numbers = range(1, max(1, int(split[3])) + 1)
    return [path.with_name(f"{split[1]}-{n:05}-of-{split[3]}.gguf") for n in numbers]


def from_file(path: Path) -> Model:
    files = parts(path)
    headers, digests = zip(*map(_read, files), strict=True)
    keys, kind = headers[0], headers[0].get("general.architecture")
    if keys.get(f"{kind}.pooling_type") or keys.get(f"{kind}.attention.causal") is False:
        raise InputError(
            f"{path} makes embeddings, not text. Run llama-server --embeddings as a deployment "
            'with stack = "command" and protocol = "openai-embeddings".'
        )
    context = keys.get(f"{kind}.context_length")
    if not (isinstance(context, int) and context > 0 and "tokenizer.ggml.model" in keys):
        raise InputError(
            f"{path} is not a whole language model: it lacks a tokenizer or a context length, as "
            "an adapter or a projector does. Give the model's own file."
        )
    return Model(
        path.name,
        hashlib.sha256(b"".join(digests)).hexdigest(),
        Signature((), ()),
        {FORMAT: lambda _: files[0].absolute()},
        language=Language(context, "tokenizer.chat_template" in keys),
    )
