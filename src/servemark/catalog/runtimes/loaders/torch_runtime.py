"""The `torch` runtime: TorchScript, `torch.export`'s programs, and transformers' text models."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from servemark.catalog.runtimes.loaders import text
from servemark.codec import BadInputError, Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded, as_array, writable


def load(config: Config) -> Loaded:
    import torch

    if config.device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            'device is "cuda", but PyTorch finds no GPU. Check nvidia-smi, or set device = "cpu".'
        )
    torch.set_num_threads(config.threads)
    if "text" in config.options:
        return _transformer(config)
    return (_exported if config.options.get("exported") else _script)(config)


def _script(config: Config) -> Loaded:
    import torch

    module = torch.jit.load(config.artifact, map_location=config.device).eval()
    floats = (it.dtype for it in module.state_dict().values() if it.is_floating_point())
    kind = next(floats, torch.float32)
    halved = kind if kind == torch.bfloat16 else None

    def call(tensors: Tensors) -> Any:
        with torch.inference_mode():
            arrays = writable(tensors).values()
            return _arrays(module(*(_tensor(it, config.device, halved) for it in arrays)))

    arguments = module.forward.schema.arguments[1:]
    names = [it.name for it in arguments if not it.has_default_value()]
    return Loaded(call, lambda: {"parameters": names, "float": _name(kind), "coarse": bool(halved)})


def _exported(config: Config) -> Loaded:
    import torch
    from torch.export.passes import move_to_device_pass

    with Path(config.artifact).open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), config.device)
    module, layout = program.module(), program.call_spec.in_spec
    nodes = {node.name: node for node in program.graph.nodes if node.op == "placeholder"}
    # An argument that is no tensor was fixed by the export, and is passed as it was then.
    leaves = [
        (it.arg.name, nodes[it.arg.name].meta.get("val", getattr(it.arg, "value", None)))
        for it in program.graph_signature.input_specs
        if it.kind.name == "USER_INPUT"
    ]
    examples = {name: it for name, it in leaves if isinstance(it, torch.Tensor)}

    def call(tensors: Tensors) -> Any:
        given = {
            n: _tensor(it, config.device, examples[n].dtype) for n, it in writable(tensors).items()
        }
        arguments, keywords = layout.unflatten([given.get(name, fixed) for name, fixed in leaves])
        try:
            with torch.inference_mode():
                return _arrays(module(*arguments, **keywords))
        except AssertionError as error:  # How its guards refuse a size beyond the exported range.
            raise BadInputError(str(error)) from None

    def describe() -> dict[str, Any]:
        inputs = [
            {
                "name": name,
                "dtype": _name(it.dtype),
                "shape": [size if isinstance(size, int) else -1 for size in it.shape],
            }
            for name, it in examples.items()
        ]
        held = (*examples.values(), *program.state_dict.values())
        return {"inputs": inputs, "coarse": any(it.dtype == torch.bfloat16 for it in held)}

    return Loaded(call, describe)


def read_transformer(config: Config) -> tuple[Any, Any, list[str]]:
    """The module, its tokenizer, and the names of what the one takes from the other."""
    import transformers

    recipe, folder = config.options["text"], config.artifact
    transformers.logging.disable_progress_bar()
    kind = "AutoModelForSequenceClassification" if recipe["classifies"] else "AutoModel"
    module = getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False)
    module = module.float().to(config.device).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    taken = inspect.signature(module.forward).parameters
    return module, tokenizer, [name for name in tokenizer.model_input_names if name in taken]


def _transformer(config: Config) -> Loaded:
    import torch

    module, tokenizer, names = read_transformer(config)

    def forward(tokens: Tensors) -> Any:
        with torch.inference_mode():
            result = module(**{n: _tensor(it, config.device, None) for n, it in tokens.items()})
        return {
            name: _arrays(result[name])
            for name in ("logits", "last_hidden_state")
            if name in result
        }

    feeds = [{"name": name, "dtype": "int64", "shape": [-1, -1]} for name in names]
    settings = tokenizer.backend_tokenizer.to_str()
    return text.around(forward, feeds, settings, config.options["text"], config.device != "cpu")


def _name(dtype: Any) -> str:
    """NumPy has no bfloat16, so that is served as float32."""
    return str(dtype).removeprefix("torch.").replace("bfloat16", "float32")


def _tensor(array: Any, device: str, floats: Any) -> Any:
    import torch

    return torch.from_numpy(array).to(device, floats if array.dtype.kind == "f" else None)


def _arrays(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {name: as_array(tensor) for name, tensor in result.items()}
    return tuple(map(as_array, result)) if isinstance(result, list | tuple) else as_array(result)
