"""Finds the files that a command or Python source names, where their reading cannot be watched.

Only code, settings and weights are taken. Any other file may be a log, which changes in each run.
"""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

_CODE_AND_SETTINGS = re.compile(
    r"\.(py|sh|m?js|ts|jar|rb|R|ya?ml|toml|ini|cfg|conf|properties|env)"
)
_WEIGHTS = re.compile(
    r"\.(onnx|ort|onnx_data|pt2?|pth|safetensors|bin|gguf|pb|pbtxt|index|data-\d+-of-\d+|h5|keras"
    r"|tflite|plan|engine|mar|ubj|lgb|cbm|model|faiss|joblib|pkl|np[yz])"
)
_TEXT_WEIGHTS = re.compile(rb'\s*\{\s*"learner"|tree\r?\nversion=|.*"added_tokens"', re.DOTALL)
"""How XGBoost's, LightGBM's and a tokenizer's files begin."""
MOST_SEARCHED = 10_000


def of_command(words: Sequence[str], cwd: Path) -> list[Path]:
    """With the modules beside them that its scripts import, and the weights that those name."""
    pieces = [piece for word in words for piece in (word, *re.split(r"[\s=:,;]+", word))]
    found: dict[Path, None] = {}
    for piece in filter(None, pieces):
        path = Path(os.path.normpath(cwd / piece))
        is_program = piece == words[0] and "/" in piece
        wanted = is_program or _CODE_AND_SETTINGS.fullmatch(path.suffix) or _is_settings(path)
        named = [path] if wanted and os.path.isfile(path) else _weights_at(piece, cwd)  # noqa: PTH113
        found |= dict.fromkeys([*named, *_modules(piece, cwd)])
    # The list grows as it is read.
    for script in (scripts := [file for file in found if file.suffix == ".py"]):
        roots = dict.fromkeys([script.parent, *(it.parent for it in scripts[:1]), cwd])
        for module in (it for name in _imports(script) for r in roots for it in _modules(name, r)):
            if module not in found:
                found[module] = None
                scripts.append(module)
    return [*found, *weights_named_in(found, cwd)]


def weights_named_in(files: Iterable[Path], cwd: Path) -> list[Path]:
    """Native code, such as ONNX Runtime's or XGBoost's, opens a file without Python's knowing."""
    return [
        found
        for script in files
        if script.suffix == ".py"
        for node in _nodes(script)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for folder in dict.fromkeys([script.parent, cwd])
        for found in _weights_at(node.value, folder)
    ]


def _is_settings(path: Path) -> bool:
    return path.suffix == ".json" and bool(re.search("conf|setting|model", path.name.lower()))


def _weights_at(name: str, folder: Path) -> list[Path]:
    """A folder is searched only if it lies within `folder`, which /tmp and its like do not."""
    with contextlib.suppress(OSError, ValueError):
        path = Path(os.path.normpath(folder / name))
        within = folder in path.parents and path.is_dir()
        every = sorted(islice(path.rglob("*"), MOST_SEARCHED)) if within else [path]
        return [file for file in every if file.is_file() and _is_weights(file)]
    return []


def _is_weights(file: Path) -> bool:
    if file.suffix not in (".json", ".txt"):
        return bool(_WEIGHTS.fullmatch(file.suffix))
    with file.open("rb") as opened:
        return bool(_TEXT_WEIGHTS.match(opened.read(1024)))


def _modules(name: str, root: Path) -> list[Path]:
    """The files that importing it from `root` would run."""
    parts = name.split(".")
    places = [root.joinpath(*parts[: n + 1]) for n in range(len(parts))]
    if not all(map(str.isidentifier, parts)):
        return []
    files = (file for it in places for file in (it.with_suffix(".py"), it / "__init__.py"))
    return list(filter(os.path.isfile, [*files, places[-1] / "__main__.py"]))


def _imports(script: Path) -> Iterator[str]:
    for node in _nodes(script):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module or ''}.{it.name}".strip(".*") for it in node.names)


def _nodes(script: Path) -> Iterable[ast.AST]:
    with (
        contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.walk(ast.parse(script.read_bytes()))
    return ()
