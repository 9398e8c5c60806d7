"""Reads and runs Go's text/template language, all but its named templates."""

import ast
import re
from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.ghz.calls import Call, Moment, UnsettledError

Functions = Mapping[str, Callable[..., Any]]
"""A time's methods are among them, under names that begin with a dot."""
Variables = ChainMap[str, Any]

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|`[^`]*+`|'(?:[^'\\\n]|\\.)++'"""
_ACTION = re.compile(
    rf"""\{{\{{(-\s)?(?:/\*(?s:.*?)\*/|((?:{_QUOTED}|(?!\s-\}}\}})[^"`'}}])*+))(\s-)?\}}\}}"""
)
_TOKEN = re.compile(rf"{_QUOTED}|:=|[(|,=]|\)[.\w]*|[-+]?\.?\d(?:[eE][-+]|[\w.])*|[$.\w]+|\S")
_CONSTANTS = {"true": True, "false": False, "nil": None}


class Term(NamedTuple):
    kind: str
    """`constant`, `variable` (the dot is one), `function` or `pipeline`."""
    value: Any
    fields: tuple[str, ...] = ()


class Pipeline(NamedTuple):
    names: list[str]
    declares: bool
    commands: list[list[Term]]


@dataclass(frozen=True)
class Action:
    keyword: str
    """Empty for one that prints or assigns."""
    where: str
    pipeline: Pipeline
    body: "Template" = ()
    otherwise: "Template" = ()


Template = tuple[str | Action, ...]


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        if str(error).startswith("the template of"):
            raise
        raise InputError(f"the template of {where}: {str(error).rstrip('.')}.") from None


def _parts(text: str, source: str) -> Iterator[str | tuple[str, list[str]]]:
    """Plain text, and each action's place and tokens."""
    at, line, trim = 0, 1, False
    while (start := text.find("{{", at)) >= 0:
        line += text.count("\n", at, start)
        if not (action := _ACTION.match(text, start)):
            raise InputError(
                f"the template of {source}, line {line}: an action or a quote in it is not closed. "
                "To send {{ as text, give --disable-template-data."
            )
        plain = text[at:start].lstrip() if trim else text[at:start]
        yield plain.rstrip() if action[1] else plain
        if action[2] is not None:
            # Metadata's quoted text may be a secret.
            shown = re.sub(_QUOTED, '"…"', action[0]) if "metadata" in source else action[0]
            yield f"{source}, line {line}, at {shown[:80]}", _TOKEN.findall(action[2])
        at, line, trim = action.end(), line + action[0].count("\n"), bool(action[3])
    yield text[at:].lstrip() if trim else text[at:]


def _constant(token: str) -> Any:
    if token[0] == "`":
        return token[1:-1]
    try:
        value = ast.literal_eval(re.sub(r"^([-+]?)0(?=\d+$)", r"\g<1>0o", token))
    except (SyntaxError, ValueError):
        raise ValueError(f"unexpected {token[:20]}") from None
    if isinstance(value, int):
        limits.within("a number", value, -(2**63), 2**63 - 1)
    return ord(value) if token[0] == "'" else value


def _pipeline(tokens: list[str], names: Container[str], depth: int = 0) -> Pipeline:
    """Takes its tokens from the end of the list, and leaves a closing bracket there."""
    limits.within("the nesting", depth, 0, limits.NESTING)
    assigned, sign = [], ""
    for size in (1, 3):
        if len(tokens) > size and tokens[-1][0] == "$" and tokens[-size - 1] in (":=", "="):
            *head, sign = (tokens.pop() for _ in range(size + 1))
            assigned = head[::2]
            break
    commands: list[list[Term]] = [[]]
    while tokens and tokens[-1][0] != ")":
        token = tokens.pop()
        name, *fields = token.split(".")
        if token == "|":
            commands.append([])
            continue
        if token == "(":
            inner = _pipeline(tokens, names, depth + 1)
            if not tokens:
                raise ValueError("a bracket is not closed")
            term = Term("pipeline", inner, tuple(tokens.pop().split(".")[1:]))
        elif token in _CONSTANTS:
            term = Term("constant", _CONSTANTS[token])
        elif re.match(r"\$|\.(?!\d)", token):
            term = Term("variable", name or ".", tuple(filter(None, fields)))
        elif name.isidentifier():
            if name not in names:
                raise ValueError(f"there is no function {name} here. docs/ghz.md lists them")
            term = Term("function", name, tuple(fields))
        else:
            term = Term("constant", _constant(token))
        commands[-1].append(term)
    if not all(commands) or (tokens and not depth):
        raise ValueError("a value is missing, or a bracket was not opened")
    return Pipeline(assigned, sign == ":=", commands)


def parse(text: str, source: str, names: Container[str]) -> Template:
    parts = _parts(text, source)

    def block(depth: int) -> tuple[Template, list[str]]:
        """Also returns the tokens of the action that ended it."""
        nodes: list[str | Action] = []
        for part in parts:
            if isinstance(part, str):
                nodes.append(part)
            elif part[1][:1] in (["end"], ["else"]):
                return tuple(nodes), part[1]
            else:
                nodes.append(action(*part, depth))
        return tuple(nodes), []

    def action(where: str, tokens: list[str], depth: int) -> Action:
        with _blaming(where):
            limits.within("the nesting", depth, 0, limits.NESTING)
            if tokens in (["break"], ["continue"]):
                return Action(tokens[0], where, Pipeline([], False, []))
            if tokens[:1] not in (["if"], ["with"], ["range"]):
                return Action("", where, _pipeline(tokens[::-1], names))
            pipeline = _pipeline(tokens[:0:-1], names)
            body, end = block(depth + 1)
            otherwise: Template = ()
            if end == ["else"]:
                otherwise, end = block(depth + 1)
            elif end[:1] == ["else"]:
                otherwise, end = (action(where, end[1:], depth + 1),), ["end"]
            if end != ["end"]:
                raise ValueError("it has no {{end}}")
            return Action(tokens[0], where, pipeline, body, otherwise)

    template, end = block(0)
    if end:
        raise InputError(f"the template of {source} has an {{{{{end[0]}}}}} too many.")
    return template


def render(template: Template, call: Call, functions: Functions) -> str:
    out: list[str] = []
    length = 0

    def run(nodes: Template, variables: Variables) -> str | None:
        """Returns `break` or `continue`, if one cut it short."""
        nonlocal length
        call.spend(len(nodes) / 4)
        for node in nodes:
            if isinstance(node, str):
                text = node
            elif node.keyword in ("break", "continue"):
                return node.keyword
            else:
                with _blaming(node.where):
                    if node.keyword:
                        if jump := branch(node, variables.new_child()):
                            return jump
                        continue
                    value = evaluate(node.pipeline, variables)
                    text = "" if node.pipeline.names else call.text(value)
            out.append(text)
            length += len(text)
            limits.within("the length of a template's text", length, 0, limits.TEXT_DATA_BYTES)
        return None

    def branch(node: Action, variables: Variables) -> str | None:
        value = evaluate(node.pipeline, variables)
        if not call.true(value):
            return run(node.otherwise, variables)
        if node.keyword != "range":
            return run(
                node.body, variables.new_child({".": value} if node.keyword == "with" else {})
            )
        if not isinstance(value, list | dict | int):
            raise ValueError("range takes a list, a map or a whole number")
        items = range(value) if isinstance(value, int) else value
        for key, item in sorted(value.items()) if isinstance(value, dict) else enumerate(items):
            call.spend()
            bound = dict(zip(node.pipeline.names[::-1], (item, key), strict=False))
            if run(node.body, variables.new_child({".": item, **bound})) == "break":
                break
        return None

    def evaluate(pipeline: Pipeline, variables: Variables) -> Any:
        piped: list[Any] = []
        for first, *rest in pipeline.commands:
            arguments = []
            for term in rest:
                arguments.append(value_of(term, variables, []))
                # These two evaluate no more than they need.
                lazy = first.kind == "function" and first.value in ("and", "or")
                if lazy and call.true(arguments[-1]) == (first.value == "or"):
                    break
            piped = [value_of(first, variables, arguments + piped)]
        for name in pipeline.names:
            (variables if pipeline.declares else holder(name, variables))[name] = piped[0]
        return piped[0]

    def holder(name: str, variables: Variables) -> Any:
        for scope in variables.maps:
            if name in scope:
                return scope
        raise ValueError(f"the variable {name} is not defined")

    def value_of(term: Term, variables: Variables, arguments: list[Any]) -> Any:
        call.spend()
        kind, value, fields = term
        if kind == "function":
            value = apply(value, [] if fields else arguments)
        elif arguments and not fields:
            raise ValueError("only a function takes arguments")
        elif kind == "pipeline":
            value = evaluate(value, variables)
        elif kind == "variable":
            value = holder(value, variables)[value]
        for left, name in zip(range(len(fields), 0, -1), fields, strict=True):
            if isinstance(value, Moment) and f".{name}" in functions:
                value = apply(f".{name}", [value, *arguments * (left == 1)])
            elif isinstance(value, Call | dict):
                value = value.field(name) if isinstance(value, Call) else value.get(name)
            else:
                raise ValueError(f"there is no field {name} here. In range or with, try $.{name}")
        return value

    def apply(name: str, arguments: list[Any]) -> Any:
        try:
            result = functions[name](*arguments)
        except UnsettledError as error:
            error.by = name
            raise
        except (TypeError, AttributeError):
            raise ValueError(f"{name} does not take these arguments") from None
        if isinstance(result, str | list):
            call.spend(*((0, len(result)) if isinstance(result, str) else (len(result) / 16,)))
        return result

    run(template, ChainMap({".": call, "$": call}))
    return "".join(out)
