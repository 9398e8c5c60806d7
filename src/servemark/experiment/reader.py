"""Reads an experiment file, and says where it is wrong."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from servemark.core import files, limits
from servemark.core.errors import InputError, unknown
from servemark.core.fields import Table
from servemark.experiment.spec import (
    CachingSpec,
    ClientsSpec,
    DeploymentSpec,
    LoadKeys,
    LoadSpec,
    ObjectiveSpec,
    Spec,
)
from servemark.kmeans.bench.spec import TrainingSpec

BUILT_IN = {path.stem: path for path in Path(__file__).with_name("builtin").glob("*.toml")}
FOR_GGUF = {path.stem: path for path in Path(__file__).with_name("llm").glob("*.toml")}
"""What runs in their place for a GGUF file."""
_TABLES: dict[str, type[Table]] = {
    "load": LoadSpec,
    "deployment": DeploymentSpec,
    "training": TrainingSpec,
    "caching": CachingSpec,
    "clients": ClientsSpec,
    "objective": ObjectiveSpec,
}
_DEFAULT_QUICK = {"load": {"duration": "1s", "warmup": "300ms"}}

Place = Sequence[str | int]


@dataclass(frozen=True)
class Source:
    path: Path
    text: str

    def error(self, place: Place, message: str) -> InputError:
        dotted = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place)[1:]
        line = self._line(place)
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {dotted}: {message}")

    def _line(self, place: Place) -> int | None:
        """tomllib keeps no positions, so this follows the names down through the text."""
        at = None
        for name, after in zip(place, [*place[1:], 0], strict=True):
            if isinstance(name, str):
                pattern = rf"^[^#\n]*?(?<![\w-]){re.escape(name)}[\"']?[ \t]*[=.\]]"
                found = list(re.compile(pattern, re.MULTILINE).finditer(self.text, at or 0))
                if not found:
                    break
                nth = after if name == "deployment" and isinstance(after, int) else 0
                at = found[min(nth, len(found) - 1)].start()
        return None if at is None else self.text.count("\n", 0, at) + 1


def read_spec(name: str, quick: bool, overrides: Mapping[str, Any]) -> tuple[Spec, Source]:
    """`overrides` come from the command line and have the file's own shape."""
    path = BUILT_IN.get(name, Path(name))
    if not path.is_file() and not path.suffix:
        raise InputError(
            f"{unknown('experiment', name, BUILT_IN)} Or give the path of a TOML file."
        )
    source = Source(path, files.read_text(path, limits.CONFIG_BYTES))
    try:
        document = tomllib.loads(source.text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(
            f"{path} nests deeper than the limit of {limits.NESTING} levels."
        ) from None
    shorter = document.pop("quick", _DEFAULT_QUICK)
    if not isinstance(shorter, dict):
        raise source.error(["quick"], "must be a table of the keys that --quick changes.")
    # The quick form is checked even when it is not used, so that its mistakes surface early.
    for prefix, version in (((), document), (("quick",), _overlay(document, shorter))):
        try:
            Spec.model_validate(version)
        except ValidationError as error:
            first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            raise source.error([*prefix, *first["loc"]], _explain(first)) from None
    try:
        chosen = _overlay(document, shorter) if quick else document
        return Spec.model_validate(_overlay(chosen, overrides)), source
    except ValidationError as error:
        raise option_error(error) from None


def option_error(error: ValidationError) -> InputError:
    """For a key that was given as the command-line option of the same name."""
    first = error.errors()[0]
    option = [part for part in first["loc"] if isinstance(part, str)][-1]
    return InputError(f"--{option.replace('_', '-')}: {_explain(first)}")


def as_keys(message: str) -> str:
    """An error about the options of `load`, for one who gave them as keys."""
    keys = {f"--{key.replace('_', '-')}": f"`{key}`" for key in DeploymentSpec.model_fields}
    return re.sub(r"(?<![\w/-])--[a-z\d-]+", lambda it: keys.get(it[0], it[0]), message)


def _overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = {**base[key], **value} if both_tables else value
    # What shortens or replaces the load does so for a deployment with its own, too.
    if isinstance(load := top.get("load"), dict) and isinstance(merged.get("deployment"), list):
        replaced = {*load} & {*LoadKeys.model_fields}
        merged["deployment"] = [
            {key: it[key] for key in it if key not in replaced} if isinstance(it, dict) else it
            for it in merged["deployment"]
        ]
    return merged


def _homes(key: str) -> list[str]:
    return [name for name, table in _TABLES.items() if key in table.model_fields]


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    if error["type"] == "extra_forbidden":
        keys = (
            _TABLES[str(place[0])].model_fields if len(place) > 1 else [*Spec.model_fields, "quick"]
        )
        key = str(place[-1]).replace("-", "_")
        homes = [f"[[{it}]]" if it == "deployment" else f"[{it}]" for it in _homes(key)]
        homes += ["the top of the file, before any table"] * (key in Spec.model_fields)
        if homes and key not in keys:
            named = " The name of a server's model is its `model_name`." * (key == "model")
            return f"this key belongs in {' or '.join(homes)}.{named}"
        return unknown("key", str(place[-1]), keys)
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return "this is required."
    if place == ("deployment",):
        return "start each deployment with [[deployment]], in double brackets."
    wanted = "should be a table" if error["type"] == "model_type" else error["msg"]
    given = "" if "headers" in place else f", not {error['input']!r:.60}"
    return f"{wanted.removeprefix('Input ')}{given}."
