"""A text model's folder, from disk or from Hugging Face: its weights, tokenizer and pooling."""

import importlib.util
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from servemark.catalog.models import exporting, graphs, local
from servemark.catalog.models.given import Found, Given
from servemark.catalog.models.guesses import Description, Guess
from servemark.catalog.models.local import Subject
from servemark.codec import POOLINGS
from servemark.core import files, limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import TensorSpec
from servemark.data.source import Source
from servemark.hosting import environments, interpreters

TOKENIZERS, TRANSFORMERS = "tokenizers==0.23.3", "transformers==5.27.1"
USUAL_TOKENS = 512
_OLD_POOLING_KEYS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
_OTHER_TASKS = re.compile(r"ForCausalLM|LMHead|ForConditionalGeneration|ForToken|ForQuestion")
_VOCABULARIES = ("*.model", "*.spm", "*.codes", "*.bpe", "*.tiktoken", "*.tokenizer")
_UNLIMITED = 10**6


def from_hub(name: str, given: Given) -> Found:
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"hf:{name} is not a model's name. Write it as hf:OWNER/NAME.")
    if given.python and (reason := interpreters.lacks(given.python, ["huggingface_hub"])):
        raise InputError(f"cannot fetch hf:{name}: {reason}.")
    here = importlib.util.find_spec("huggingface_hub") and Path(sys.executable)
    python = given.python or here or environments.provision([exporting.HUB_PINS])
    print(f"Fetching {name} from Hugging Face, unless it is cached.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="servemark-") as work:
        local.execute(python, exporting.EXPORTERS / "hub.py", name, Path(work, "result"))
        result = json.loads(Path(work, "result").read_text())
    if "error" in result:
        absent = re.search(r"Repo|Gated|\b40[134]\b", result["kind"] + " " + result["error"])
        fix = "Check the name, and HF_TOKEN if it is private" if absent else "Check the network"
        raise (InputError if absent else ServemarkError)(
            f"cannot fetch hf:{name}: {result['error'].rstrip('.')}. {fix}, or give a folder."
        )
    found = find(Path(result["folder"]), given, name, Path(result["pooling"]))
    if "origin" in result and not found.notes:
        borrowed = (
            f"{name} is pooled as {result['origin']}, which its config.json names as its source."
        )
        return replace(found, notes=(borrowed,))
    return found


def recognises(folder: Path) -> bool:
    marks = ("tokenizer.json", "onnx/tokenizer.json", "tokenizer_config.json")
    return any((folder / name).is_file() for name in marks)


def find(folder: Path, given: Given, name: str = "", pooling_folder: Path | None = None) -> Found:
    folder = folder.absolute()
    name, graph = name or folder.name, _graph(folder)
    places = [folder, graph.parent] if graph else [folder]
    tokenizer = next(filter(Path.is_file, (it / "tokenizer.json" for it in places)), None)
    weights = [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    recipe, notes = _recipe(name, folder, pooling_folder or folder)
    needs = ["safetensors"] * any(step["kind"] == "Dense" for step in recipe["steps"])
    if graph and tokenizer:
        runtime, artifact, needs = "onnxruntime", graph, [*needs, TOKENIZERS]
        recipe["tokenizer"] = tokenizer
        parts = [*sorted(graph.parent.glob(f"{graph.name}*")), tokenizer]
        beside = graphs.external_data(graph)
    elif weights and recognises(folder):
        runtime, artifact, needs = "torch", folder, [TRANSFORMERS]
        parts = sorted([*weights, *folder.glob("*.json"), *folder.glob("*.txt")])
        beside = [it for name in _VOCABULARIES for it in folder.glob(name)]
    else:
        raise InputError(
            f"{name} is not a text model: it needs a tokenizer.json and an ONNX file, or "
            "transformers' own weights. For a model of another kind, give its file."
        )
    parts += [step["weights"] for step in recipe["steps"] if "weights" in step]
    modules = [re.split("=", need)[0] for need in needs]
    if given.python and (reason := interpreters.lacks(given.python, [runtime, *modules])):
        raise InputError(f"cannot load {name}: {reason}.")
    subject = Subject(name, runtime, artifact, given.requirements, {"text": recipe}, given.python)
    return Found(subject.needing(*needs), _guess, parts, notes, beside=beside)


def _guess(_name: str, description: Description, _data: Source | None) -> Iterator[Guess]:
    yield Guess((TensorSpec("text", "str", (-1,), prose=True),), hints=[description])


def _graph(folder: Path) -> Path | None:
    found = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    plain = [it for it in found if it.name == "model.onnx"]
    if len(found) > 1 and not plain:
        names = ", ".join(it.name for it in found[:8])
        raise InputError(f"{folder} holds {names}. Call the one to serve model.onnx.")
    return next(iter(plain or found), None)


def _settings(path: Path, kind: type = dict) -> Any:
    """Every one of these files is optional."""
    if not path.is_file():
        return kind()
    if not isinstance(content := files.read_json(path, 16 * limits.CONFIG_BYTES), kind):
        raise InputError(f"{path} is not as transformers writes it. Save the model again.")
    return content


def _recipe(name: str, folder: Path, origin: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """How the text loader prepares sentences and finishes answers, and what had to be assumed."""
    config = _settings(folder / "config.json")
    sentences = _settings(origin / "sentence_bert_config.json")
    prompts = _settings(origin / "config_sentence_transformers.json")
    try:
        kinds = " ".join(config.get("architectures") or ())
        if _OTHER_TASKS.search(kinds) and not (origin / "modules.json").is_file():
            raise InputError(f"{name} is a {kinds}. A text model must embed or classify sentences.")
        pooling, steps = _modules(origin)
        recipe = {
            "max_tokens": int(sentences.get("max_seq_length") or _most_tokens(folder, config)),
            "lower": bool(sentences.get("do_lower_case")),
            "prompt": str(
                (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), "")
            ),
            "pad_id": int(config.get("pad_token_id") or 0),
            "classifies": "ForSequenceClassification" in kinds,
            "labels": {str(key): str(it) for key, it in (config.get("id2label") or {}).items()},
            "problem": config.get("problem_type"),
            "pooling": pooling or ["mean"],
            "steps": steps,
        }
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"the settings in {folder} are not as transformers writes them ({error!r}). "
            "Save the model again."
        ) from None
    assumed = (
        f"{name} has no modules.json to name its pooling, so unless its graph pools them, the mean "
        "of its tokens is served, not normalised."
    )
    return recipe, () if pooling or recipe["classifies"] else (assumed,)


def _most_tokens(folder: Path, config: dict[str, Any]) -> int:
    stated = _settings(folder / "tokenizer_config.json").get("model_max_length") or _UNLIMITED
    # RoBERTa's positions start after its padding token.
    unused = 2 if "roberta" in str(config.get("model_type")) else 0
    positions = (config.get("max_position_embeddings") or _UNLIMITED + unused) - unused
    return most if (most := int(min(stated, positions))) < _UNLIMITED else USUAL_TOKENS


def _modules(origin: Path) -> tuple[list[str], list[dict[str, Any]]]:
    """sentence-transformers' ways of pooling, and its steps after that."""
    pooling: list[str] = []
    steps: list[dict[str, Any]] = []
    for module in _settings(origin / "modules.json", list):
        kind, place = module["type"].rpartition(".")[2], origin / module["path"]
        settings = _settings(place / "config.json") if module["path"] else {}
        activation = settings.get("activation_function", "Identity").rpartition(".")[2]
        if kind == "Pooling":
            named = settings.get("pooling_mode") or [
                mode
                for mode in POOLINGS
                if settings.get(f"pooling_mode_{_OLD_POOLING_KEYS.get(mode, mode)}")
                or settings.get(f"pooling_mode_{mode}_tokens")
            ]
            pooling = [named] if isinstance(named, str) else list(named)
        if kind == "Normalize":
            steps.append({"kind": kind})
        elif kind == "Dense" and activation in ("Tanh", "Identity"):
            files.check_size(place / "model.safetensors", limits.DATA_BYTES)
            weights = place / "model.safetensors"
            steps.append({"kind": kind, "weights": weights, "tanh": activation == "Tanh"})
        elif kind not in ("Transformer", "Pooling") or set(pooling) - set(POOLINGS):
            raise InputError(
                f"{origin / 'modules.json'} has a {kind} step that servemark cannot repeat. "
                "Serve the model through a function that calls sentence-transformers."
            )
    return pooling, steps
