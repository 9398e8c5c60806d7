"""Reads ghz's flags and configuration files."""

import argparse
import re
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from servemark.core import files, limits, units
from servemark.core.errors import InputError, unknown
from servemark.ghz.formats import FORMATS
from servemark.records.load import Load

Settings = dict[str, Any]
"""By long flag name, which is also the configuration key."""


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text")
    return value


def _whole(value: Any) -> int:
    if not re.fullmatch(r"\d{1,18}", str(value)):
        raise ValueError("expected a whole number")
    return int(value)


def _signed(value: Any) -> int:
    return -_whole(str(value)[1:]) if str(value).startswith("-") else _whole(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


def _duration(value: Any) -> float:
    # ghz refuses a bare number too.
    if re.fullmatch(r"[\d.]+", str(value)) and float(value):
        raise ValueError(f"give a unit, as in {value}s")
    return units.parse_duration(str(value))


def _paths(value: Any) -> list[str]:
    return [_text(item) for item in value] if isinstance(value, list) else _text(value).split(",")


def _json(value: Any) -> Any:
    """Text from the command line, or a structure from a configuration file."""
    return value


def _size(value: Any) -> int:
    if not (match := re.fullmatch(r"(?i)(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value))):
        raise ValueError("expected a size such as 4MB or 64MiB")
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _one_of(*choices: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choice

    return check


@dataclass(frozen=True)
class Flag:
    read: Callable[[Any], Any]
    default: Any
    help: str
    short: str | None = None


def _schedule(what: str, of: str, step: int) -> dict[str, Flag]:
    return {
        f"{what}-schedule": Flag(_one_of("const", "step", "line"), "const", "const, step or line"),
        f"{what}-start": Flag(_whole, 0, f"the first {of}"),
        f"{what}-step": Flag(_signed, step, "the change at each step; a line steps each second"),
        f"{what}-end": Flag(_whole, 0, f"the last {of}"),
        f"{what}-step-duration": Flag(_duration, 0.0, "the length of a step"),
        f"{what}-max-duration": Flag(_duration, 0.0, f"go to the last {of} after this long"),
    }


FLAGS = {
    "proto": Flag(
        _text, None, "the .proto file; with neither it nor a protoset, reflection is used"
    ),
    "protoset": Flag(_text, None, "a compiled descriptor set"),
    "call": Flag(_text, None, "package.Service/Method or package.Service.Method"),
    "import-paths": Flag(_paths, [], "comma-separated folders in which to find imports", "i"),
    "cacert": Flag(_text, None, "trust this CA"),
    "cert": Flag(_text, None, "a client certificate"),
    "key": Flag(_text, None, "its private key"),
    "cname": Flag(_text, None, "the server's name, for TLS and as :authority"),
    "skipTLS": Flag(_switch, False, "use TLS without verifying the server"),
    "insecure": Flag(_switch, False, "use plain text"),
    "authority": Flag(_text, None, "the :authority header, and the name for TLS"),
    "rps": Flag(_whole, 0, "requests per second; 0 is a closed loop", "r"),
    **_schedule("load", "rate", 0),
    "concurrency": Flag(_whole, 50, "calls in flight (50)", "c"),
    **_schedule("concurrency", "number of workers", 1),
    "async": Flag(_switch, False, "send without waiting for replies"),
    "total": Flag(_whole, 200, "calls to make (200)", "n"),
    "timeout": Flag(_duration, Load.timeout_s, "for each call (20s)", "t"),
    "duration": Flag(_duration, 0.0, "run for this long, whatever -n says", "z"),
    "max-duration": Flag(_duration, 0.0, "stop at -n calls or after this long", "x"),
    "duration-stop": Flag(
        _one_of("wait", "close", "ignore"), "wait", "wait, close or ignore (wait)"
    ),
    "data": Flag(_json, None, "a JSON message, or a list to cycle; @ reads standard input", "d"),
    "data-file": Flag(_text, None, "the same from a file", "D"),
    "binary": Flag(_switch, False, "read serialised messages from standard input", "b"),
    "binary-file": Flag(_text, None, "the same from a file", "B"),
    "metadata": Flag(_json, None, "a JSON object, or a list to cycle", "m"),
    "metadata-file": Flag(_text, None, "the same from a file", "M"),
    "stream-interval": Flag(_duration, 0.0, "the pause between the messages that a call sends"),
    "stream-call-duration": Flag(_duration, 0.0, "end each stream after this long"),
    "stream-call-count": Flag(_whole, 0, "end each stream after this many messages"),
    "stream-dynamic-messages": Flag(_switch, False, "fill the template anew for each message"),
    "reflect-metadata": Flag(_json, None, "metadata for the reflection calls"),
    "output": Flag(_text, None, "write the report to this file", "o"),
    "format": Flag(_one_of(*FORMATS), "summary", ", ".join(FORMATS), "O"),
    "count-errors": Flag(_switch, False, "count failed calls in the latencies and the rate"),
    "skipFirst": Flag(_whole, 0, "leave this many of the first calls out"),
    "connections": Flag(_whole, 1, "connections (1)"),
    "connect-timeout": Flag(_duration, 10.0, "for each connection (10s)"),
    "name": Flag(_text, None, "a name for the report"),
    "tags": Flag(_json, None, "a JSON object of tags for the report"),
    "cpus": Flag(_whole, 1, "generator threads, at most one per connection (1)"),
    "max-recv-message-size": Flag(_size, limits.MESSAGE_BYTES, "the largest reply (256MiB)"),
    "disable-template-data": Flag(_switch, False, "send {{...}} as plain text"),
    "disable-template-functions": Flag(_switch, False, "allow only Go's own functions"),
    "max-send-message-size": Flag(_size, 0, "refuse to send a larger message"),
    "enable-compression": Flag(_switch, False, "send messages in gzip", "e"),
    "lb-strategy": Flag(_text, None, "round_robin loads every address of a dns:/// target"),
    "keepalive": Flag(_duration, 0.0, "ping a busy connection that is silent for so long"),
    "debug": Flag(_text, None, "log the plan and each call to this file"),
}
_IN_A_FILE = {"concurrency-start": 1, "concurrency-step": 0}
"""ghz's defaults differ there."""
_ASKS_FOR_NOTHING = (False, "", "0", "0s", "const")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See servemark ghz --help.")


def _parser() -> _Parser:
    parser = _Parser(
        "servemark ghz",
        usage="servemark ghz [flags] HOST:PORT",
        description="Load a gRPC method with ghz's flags. docs/ghz.md lists the differences.",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("host", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("--config", help="a JSON, TOML or YAML file; flags override it")
    parser.add_argument("-v", "--version", action="store_true", help="show the version")
    for name, flag in FLAGS.items():
        names = [f"-{flag.short}"] * bool(flag.short) + [f"--{name}"]
        if flag.read is _switch:
            parser.add_argument(
                *names, dest=name, action=argparse.BooleanOptionalAction, help=flag.help
            )
        else:
            parser.add_argument(*names, dest=name, metavar="X", help=flag.help)
    return parser


def _config(path: Path) -> Settings:
    document: Any
    if path.suffix.lower() in (".toml", ".yaml", ".yml"):
        import yaml

        text = files.read_text(path, limits.CONFIG_BYTES)
        try:
            if path.suffix.lower() == ".toml":
                document = tomllib.loads(text)
            elif any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
                raise ValueError("aliases can expand without limit, so write the value out")
            else:
                document = yaml.safe_load(text)
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not a valid configuration: {error}.") from None
    else:
        document = files.read_json(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must map ghz's long flag names to their values.")
    # Go matches keys whatever their case.
    known = {name.lower(): name for name in (*FLAGS, "host")}
    for key in document:
        if str(key).lower() not in known:
            stranger = unknown("key", str(key), [*FLAGS, "host"]).partition(" Choices")[0]
            print(f"warning: {path}: {stranger} It is ignored, as by ghz.", file=sys.stderr)
    named = {known.get(str(key).lower()): value for key, value in document.items()}
    return _IN_A_FILE | {key: it for key, it in named.items() if key and it not in (None, "")}


def read_settings(arguments: Sequence[str]) -> Settings:
    parsed, strangers = _parser().parse_known_args(arguments)
    if flags := [word.partition("=")[0] for word in strangers if word.startswith("-")]:
        raise InputError(unknown("flag", flags[0], [f"--{name}" for name in FLAGS]))
    if strangers:
        raise InputError("give one HOST:PORT. If another flag's value has spaces, quote it.")
    given = vars(parsed)
    from_file = _config(Path(given["config"])) if "config" in given else {}
    for rivals in (("data", "data-file", "binary", "binary-file"), ("metadata", "metadata-file")):
        if given.keys() & rivals:
            from_file = {key: value for key, value in from_file.items() if key not in rivals}
    given = from_file | given
    settings = {"host": given.get("host"), "version": given.get("version", False)}
    for name, flag in FLAGS.items():
        try:
            settings[name] = flag.read(given[name]) if name in given else flag.default
        except ValueError as error:
            if given[name] not in _ASKS_FOR_NOTHING or flag.default not in (
                None,
                *_ASKS_FOR_NOTHING,
            ):
                cause = str(error).rstrip(".")
                raise InputError(f"--{name} {given[name]!r:.60}: {cause}.") from None
            settings[name] = flag.default
    for what in ("load", "concurrency"):
        if settings[f"{what}-schedule"] == "line":
            settings[f"{what}-step-duration"] = 1.0
    return settings
