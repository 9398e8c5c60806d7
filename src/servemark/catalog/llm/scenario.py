"""The conversations of a load, from the options, the user's file or a trace."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.catalog.llm import composing
from servemark.catalog.llm.composing import Runs, Scale
from servemark.catalog.llm.protocol import Ask, Message
from servemark.core.errors import InputError
from servemark.records.streams import Lengths

DEFAULT_TOKENS = 128
"""Of a made-up prompt, and the most for its answer: a model can ramble on for long."""

Talk = list[tuple[Ask, Lengths]]
"""A conversation's turns, each with only its own messages."""


@dataclass(frozen=True)
class Shape:
    prompt_tokens: Sequence[int] = ()
    output_tokens: Sequence[int] = ()
    """Both are cycled."""
    shared: int = 0
    turns: int = 1
    batch: int = 1

    def answered(self, ask: Ask, index: int, prompt: int | None = None) -> tuple[Ask, Lengths]:
        output = _nth(self.output_tokens, index)
        ask = replace(ask, output_tokens=output, exact=True) if output else ask
        return ask, Lengths(prompt, output)

    @property
    def variety(self) -> int:
        """So many conversations show each length."""
        return -(-max(1, len(self.prompt_tokens), len(self.output_tokens)) // self.turns)


def _nth(values: Sequence[int], index: int) -> int | None:
    return values[index % len(values)] if values else None


def made_up(shape: Shape, scale: Scale) -> Iterator[Talk]:
    # A prompt that happens to be drawn shorter than the prefix keeps some words of its own.
    varied = len(set(shape.prompt_tokens)) > 1

    def turn(index: int, number: int) -> tuple[Ask, Lengths]:
        own = [_nth(shape.prompt_tokens, index * shape.batch + it) for it in range(shape.batch)]
        shared = 0 if number else shape.shared
        sizes = [it or DEFAULT_TOKENS + shared for it in own]
        # A template's own tokens come with the first turn.
        counted = Scale(0, scale.per_word) if number else scale
        messages = (
            composing.made_up(size, min(shared, size - varied), counted, number + key)
            for key, size in enumerate(sizes)
        )
        known = sum(sizes) if shape.prompt_tokens and shape.turns == 1 else None
        return shape.answered(Ask(tuple(messages), DEFAULT_TOKENS), index, known)

    for first in range(0, shape.variety * shape.turns, shape.turns):
        yield [turn(first + number, number) for number in range(shape.turns)]


def fits_prefix(shape: Shape) -> bool:
    return not shape.prompt_tokens or shape.shared <= statistics.fmean(shape.prompt_tokens)


def users(asks: Sequence[Ask], shape: Shape, fresh: bool, scale: Scale) -> Iterator[Talk]:
    def marked(messages: Sequence[Message], count: int) -> tuple[Message, ...]:
        shared = scale.words(shape.shared)
        first = (composing.marked(it, shared, fresh, n) for n, it in enumerate(messages[:count]))
        return *first, *messages[count:]

    talks = _batches(asks, shape.batch) if shape.batch > 1 else _talks(asks, shape.turns)
    index = itertools.count()
    # A few prompts come again and again, until each length of an answer has been asked for.
    for first, *later in talks * -(-shape.variety // len(talks)):
        first = replace(first, messages=marked(first.messages, shape.batch))
        yield [shape.answered(ask, next(index)) for ask in (first, *later)]


def _groups(asks: Sequence[Ask], size: int) -> list[list[Ask]]:
    starts = range(0, len(asks), size)
    return [[asks[(start + it) % len(asks)] for it in range(size)] for start in starts]


def _batches(asks: Sequence[Ask], size: int) -> list[list[Ask]]:
    return [[Ask(tuple(it.messages[0] for it in group))] for group in _groups(asks, size)]


def _talks(asks: Sequence[Ask], turns: int) -> list[list[Ask]]:
    """With turns, the server's answers replace the file's. Lone prompts follow one another."""
    if turns == 1:
        return [[ask] for ask in asks]
    talks = [_turns(ask)[:turns] for ask in asks]
    if any(len(talk) > 1 for talk in talks):
        return talks
    return [
        [first, *(replace(it, messages=it.messages[-1:]) for it in later)]
        for first, *later in _groups([talk[0] for talk in talks], turns)
    ]


def _turns(ask: Ask) -> list[Ask]:
    opening = [it for it in ask.messages if it["role"] in ("system", "developer")]
    if not (asked := [it for it in ask.messages if it["role"] == "user"]):
        raise InputError("--turns needs a message from the user in each conversation.")
    first, *later = asked
    return [replace(ask, messages=it) for it in ((*opening, first), *((it,) for it in later))]


def traced(
    rows: Sequence[tuple[Lengths, Runs]], size: int, shared: int, scale: Scale
) -> Iterator[Talk]:
    for lengths, runs in rows:
        prompt, output = int(lengths.prompt or 1), int(lengths.output or 0)
        message = (
            composing.of_blocks(prompt, runs, size, scale)
            if runs
            else composing.made_up(prompt, min(shared, prompt - 1), scale)
        )
        yield [(Ask((message,), output or DEFAULT_TOKENS, bool(output)), lengths)]
