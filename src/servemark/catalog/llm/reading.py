"""A user's own prompts: JSONL, a JSON list such as ShareGPT's, a table, or one on each line."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from servemark.catalog.llm.composing import said
from servemark.catalog.llm.lengths import MOST_TOKENS
from servemark.catalog.llm.protocol import Ask, Message, Text
from servemark.core import files, limits
from servemark.core.errors import InputError

FILE_BYTES = 1024 * limits.MIB
_CHATS = ("messages", "conversations", "conversation", "turns")
_TEXTS = ("prompt", "text", "text_input", "question", "instruction", "input", "query", "content")
_LISTS = ("prompts", "data", "items", "rows", "examples")
_LENGTHS = ("max_tokens", "max_completion_tokens", "output_tokens", "output_length")
_PASSED_ON = ("tools", "tool_choice", "response_format")
_WRITTEN = re.compile(r"\S")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
    **{role: role for role in ("system", "developer", "tool", "function")},
}


def read(path: Path, most: int) -> list[Ask]:
    """The first `most`. Each ends with the last message that awaits an answer."""
    asks = (_ask(record, f"{path}: {place}") for place, record in _records(path))
    if not (found := list(islice(filter(None, asks), most))):
        raise InputError(f"{path} holds no prompt. Put one on each line.")
    return found


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    if (ending := files.ending(path)) in (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls"):
        yield from _rows(path)
        return
    text = files.read_text(path, FILE_BYTES)
    if not (ending.startswith((".json", ".nd")) or re.match(r'\s*(\[\s*)*\{\s*"', text)):
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            yield f"line {number}", line.strip()
        return
    values = _values(text, path)
    first = list(islice(values, 2))
    listed = first[0][1] if len(first) == 1 else None
    if isinstance(listed, dict):
        listed = next((it for name, it in _lowered(listed).items() if name in _LISTS), None)
    if isinstance(listed, list):
        yield from ((f"item {number}", it) for number, it in enumerate(listed, 1))
    else:
        yield from chain(first, values)


def _values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """One after another, on a line each or on many."""
    decode, line, counted, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while found := _WRITTEN.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decode(text, counted)
        except RecursionError:
            raise InputError(f"{path}: line {line} nests deeper than JSON can be read.") from None
        except ValueError as error:
            raise InputError(f"{path}: line {line} is not valid JSON: {error}.") from None
        files.check_nesting(text[counted:end].encode(), f"{path}: line {line}")
        yield f"line {line}", value


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    # Arrow takes a while to load.
    from servemark.data import source, texts
    from servemark.data.table import Table

    if not isinstance(table := source.read_source(path).content, Table):
        raise InputError(f"{path} holds more than a table of text. Save it as JSONL.")
    columns = {"prompt": texts.sentence_column(table, "prompt")}
    columns |= {it: found for it in ("system", *_LENGTHS) if (found := table.find(it)) is not None}
    cells = (table.columns[index].to_pylist() for index in columns.values())
    for number, *row in zip(table.row_numbers, *cells, strict=True):
        trimmed = ("" if it is None else str(it).strip() for it in row)
        yield f"row {number}", dict(zip(columns, trimmed, strict=True))


def _lowered(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name.strip().lower(): it for name, it in record.items() if it is not None}


def _ask(record: Any, place: str) -> Ask | None:
    """None where nothing is asked, as in an empty row."""
    if not isinstance(record, dict):
        record = {"messages" if isinstance(record, list) else "prompt": record}
    # A file for OpenAI's batches has each request in a `body`.
    record = _lowered(record["body"] if isinstance(record.get("body"), dict) else record)
    name = next((it for it in (*_CHATS, *_TEXTS) if it in record), None)
    if name is None or not isinstance(given := record[name], str | list):
        raise InputError(f"{place} has no prompt. Give it a `prompt`, a `text` or `messages`.")
    if name == "instruction" and record.get("input"):
        given = f"{given}\n\n{record['input']}"
    listed = [given] if isinstance(given, str) else given
    messages = [_message(it, place) for it in listed if not isinstance(it, str) or it.strip()]
    if "conversations" in record:
        # ShareGPT cut its long conversations anywhere, so some begin with an answer.
        while messages and messages[0]["role"] == "assistant":
            del messages[0]
    while messages and messages[-1]["role"] not in ("user", "tool", "function"):
        del messages[-1]
    if not messages:
        return None
    if isinstance(system := record.get("system"), str) and system.strip():
        messages.insert(0, said("system", system))
    fields = {name: record[name] for name in _PASSED_ON if name in record}
    return Ask(tuple(messages), _length(record, place), fields=fields)


def _message(given: Any, place: str) -> Message:
    if isinstance(given, str):
        return said("user", given)
    rest = _lowered(given) if isinstance(given, dict) else {}
    role = str(rest.get("role", rest.get("from"))).strip().lower()
    content = rest.get("content", rest.get("value"))
    if role not in _ROLES or not (isinstance(content, str | list) or "tool_calls" in rest):
        raise InputError(
            f"{place} has a message without a role (system, user, assistant or tool) or content."
        )
    kept = {name: it for name, it in rest.items() if name in ("name", "tool_calls", "tool_call_id")}
    text = Text((content,)) if isinstance(content, str) else content
    return {"role": _ROLES[role], "content": text, **kept}


def _length(record: Mapping[str, Any], place: str) -> int | None:
    if not (name := next((it for it in _LENGTHS if str(record.get(it, "")).strip()), None)):
        return None
    if not (digits := re.fullmatch(r"\s*(\d{1,12})(\.0*)?\s*", str(record[name]))):
        raise InputError(f"{place}: {name} must be a whole number.")
    limits.within(f"{place}: {name}", int(digits[1]), 1, MOST_TOKENS)
    return int(digits[1])
