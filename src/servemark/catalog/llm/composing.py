"""What each request says. Its blanks make it fresh, since a server caches what it has read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, pairwise

from servemark.catalog.llm.protocol import Ask, Message, Part, Text
from servemark.core.blanks import Answer, Number, Random, Words

Runs = tuple[tuple[int, int], ...]
"""Stretches of a prompt that others share: the key of each, and its length in blocks."""

FEWEST_WORDS = 3
"""With fewer of its own, a prompt would soon come again."""
_PREFIX = 1 << 40
"""The key of the shared prefix, above those of turns and blocks."""


@dataclass(frozen=True)
class Scale:
    """How a server counts a prompt of our words."""

    overhead: float = 0.0
    """What its template adds."""
    per_word: float = 1.0

    def words(self, tokens: float) -> int:
        return max(0, round(tokens / self.per_word))


def said(role: str, *parts: Part) -> Message:
    return {"role": role, "content": Text(parts)}


def _prefix(words: int) -> tuple[Part, ...]:
    return (Words(_PREFIX, words, shared=True),) if words else ()


def made_up(tokens: int, shared: int, scale: Scale, key: int = 0) -> Message:
    """So many tokens by the server's count, of which the first `shared` are alike in all."""
    words = max(FEWEST_WORDS, scale.words(tokens - scale.overhead))
    if shared >= tokens:
        return said("user", *_prefix(words))
    alike = min(scale.words(shared), words - FEWEST_WORDS)
    return said("user", *_prefix(alike), Words(key, words - alike))


def marked(message: Message, shared: int, fresh: bool, key: int = 0) -> Message:
    """A user's own first message, behind any shared words and a number that is new each time."""
    number = Number(Random(key, 10**8, 10**9))
    lead = (*_prefix(shared), *["\n"] * bool(shared), *(("[", number, "] ") if fresh else ()))
    if isinstance(content := message.get("content"), Text):
        return {**message, "content": Text((*lead, *content.parts))}
    first = [{"type": "text", "text": Text(lead)}] if lead else []
    return {**message, "content": [*first, *(content or ())]}


def conversation(turns: Sequence[Ask]) -> Iterator[Ask]:
    """Each turn repeats the earlier ones, with what the server really answered."""
    history: tuple[Message, ...] = ()
    for index, turn in enumerate(turns):
        if index:
            history = (*history, *turns[index - 1].messages, said("assistant", Answer(index - 1)))
        yield replace(turn, messages=(*history, *turn.messages)) if index else turn


def block_size(lengths: Sequence[int], blocks: Sequence[Sequence[int]]) -> int:
    """A trace does not state it, but no prompt has more tokens than its blocks hold."""
    pairs = [(tokens, len(ids)) for tokens, ids in zip(lengths, blocks, strict=True) if ids]
    least = max((-(-tokens // count) for tokens, count in pairs), default=1) or 1
    for size in (512, 1 << (least - 1).bit_length()):
        if size >= least and all((count - 1) * size < tokens for tokens, count in pairs):
            return size
    return least


def shared_runs(blocks: Sequence[Sequence[int]]) -> Iterator[Runs]:
    """For each prompt, its leading blocks that the trace has more than once. The rest can be fresh
    words. Blocks that only ever come together are one run, which is far quicker to prepare."""
    counts = Counter(chain.from_iterable(blocks))
    pairs = Counter(chain.from_iterable(map(pairwise, blocks)))
    joined = {a: b for (a, b), n in pairs.items() if n > 1 and counts[a] == n == counts[b]}
    runs: dict[int, tuple[int, int]] = {}
    for ids in blocks:
        own, at = [], 0
        while at < len(ids) and counts[first := ids[at]] > 1:
            if first not in runs:
                end = at
                while ids[end] in joined:
                    end += 1
                runs[first] = len(runs), end + 1 - at
            own.append(runs[first])
            at += runs[first][1]
        yield tuple(own)


@lru_cache(1 << 16)
def _run(key: int, words: int) -> Words:
    return Words(key, words, shared=True)


def of_blocks(tokens: int, runs: Runs, size: int, scale: Scale) -> Message:
    left, each = max(FEWEST_WORDS, scale.words(tokens - scale.overhead)), scale.words(size) or 1
    parts: list[Part] = []
    for key, blocks in runs:
        if count := min(left, each * blocks):
            parts.append(_run(key, count))
            left -= count
    return said("user", *parts, *[Words(0, left)] * bool(left))
