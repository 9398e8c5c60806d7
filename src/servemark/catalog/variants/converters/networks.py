"""PyTorch's models, through its own exporters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from servemark.catalog.runtimes.loaders import torch_runtime
from servemark.catalog.variants.converters.graph import OPSET
from servemark.codec import Tensors
from servemark.guest.config import Config


def write(config: Config, examples: Sequence[Tensors], target: Path, _int8: bool) -> None:
    if "text" in config.options:
        _transformer(config, target)
        return
    names = {
        "input_names": [spec["name"] for spec in config.inputs],
        "output_names": [spec["name"] for spec in config.outputs],
    }
    if config.options.get("exported"):
        with Path(config.artifact).open("rb") as file:
            program = torch.export.load(file)
        _export(program, (), target, **names)
        return
    free = {
        spec["name"]: {
            axis: f"{spec['name']}_{axis}" if axis else "rows"
            for axis, size in enumerate(spec["shape"])
            if size < 0
        }
        for spec in (*config.inputs, *config.outputs)
    }
    module = torch.jit.load(config.artifact, map_location="cpu").eval()
    arguments = tuple(torch.tensor(array) for array in examples[0].values())
    if isinstance(module(*arguments), dict):
        # The exporter knows no dictionary. Freezing removes one that is built only to be read.
        module = torch.jit.freeze(torch.jit.trace(_Values(module).eval(), arguments))
    # Only the older exporter reads TorchScript.
    _export(module, arguments, target, dynamo=False, dynamic_axes=free, **names)


def _export(model: Any, arguments: tuple[Any, ...], target: Path, **options: Any) -> None:
    options = {"dynamo": True, "opset_version": OPSET, "external_data": False, **options}
    with torch.no_grad():
        torch.onnx.export(model, arguments, str(target), **options)


class _Values(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any) -> Any:
        return tuple(self.module(*inputs).values())


class _OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, inputs: list[str], output: str) -> None:
        super().__init__()
        self.module, self.inputs, self.output = module, inputs, output

    def forward(self, tokens: list[Any]) -> Any:
        return self.module(**dict(zip(self.inputs, tokens, strict=True)))[self.output]


def _transformer(config: Config, target: Path) -> None:
    """Tokens in, and its last layer out. The loader tokenises and pools, as for the original."""
    module, tokenizer, names = torch_runtime.read_transformer(config)
    target.with_name("tokenizer.json").write_text(tokenizer.backend_tokenizer.to_str(), "utf-8")
    # Padded, so that no shortcut for a full mask is recorded.
    tokens = tokenizer(["A few words to trace.", "Fewer."], padding=True, return_tensors="pt")
    output = "logits" if config.options["text"]["classifies"] else "last_hidden_state"
    _export(
        _OneOutput(module, names, output).eval(),
        ([tokens[name] for name in names],),
        target,
        input_names=names,
        output_names=[output],
        dynamic_shapes=([{0: "rows", 1: "tokens"} for _ in names],),
    )
