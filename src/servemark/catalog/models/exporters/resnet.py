"""`resnet.py FORMAT SOURCE TARGET`: ResNet-18 in each format, from one set of weights.

The format `weights` fetches the model named SOURCE, and writes the file that is SOURCE for the
rest. The network is written down once, in `_network`, over the operations of each library.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = Mapping[str, NDArray[Any]]
SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
EPSILON = 1e-5


def fetch(repository: str, target: str) -> None:
    """Folds each batch normalisation into its convolution, as is usual for inference."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    raw = load_file(hf_hub_download(repository, "model.safetensors"))
    folded = {"fc.weight": raw["fc.weight"], "fc.bias": raw["fc.bias"]}
    for key, kernel in raw.items():
        if kernel.ndim == 4:
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = raw[f"{norm}.weight"] / np.sqrt(raw[f"{norm}.running_var"] + EPSILON)
            folded[key] = kernel * scale[:, None, None, None]
            folded[f"{name}.bias"] = raw[f"{norm}.bias"] - raw[f"{norm}.running_mean"] * scale
    np.savez(target, **folded)


@dataclass(frozen=True)
class Operations:
    convolve: Callable[[Any, str, int, int], Any]
    """Takes the name of the layer, its stride and its padding."""
    relu: Callable[[Any], Any]
    add: Callable[[Any, Any], Any]
    max_pool: Callable[[Any], Any]


def _network(x: Any, do: Operations) -> Any:
    """From normalised pixels to the last feature map."""
    x = do.max_pool(do.relu(do.convolve(x, "conv1", 2, 3)))
    for stage in range(1, 5):
        for block in range(2):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            inner = do.relu(do.convolve(x, f"{name}.conv1", stride, 1))
            inner = do.convolve(inner, f"{name}.conv2", 1, 1)
            shortcut = do.convolve(x, f"{name}.downsample.0", 2, 0) if stride == 2 else x
            x = do.relu(do.add(inner, shortcut))
    return x


def to_onnx(weights: Weights, target: str) -> None:
    from onnx import TensorProto, helper, numpy_helper, save

    nodes: list[Any] = []

    def node(kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    operations = Operations(
        lambda x, name, stride, pad: node(
            "Conv", x, f"{name}.weight", f"{name}.bias", strides=[stride] * 2, pads=[pad] * 4
        ),
        lambda x: node("Relu", x),
        lambda x, y: node("Add", x, y),
        lambda x: node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    )
    features = _network(node("Div", node("Sub", "pixels", "mean"), "deviation"), operations)
    pooled = node("Flatten", node("GlobalAveragePool", features))
    node("Gemm", pooled, "fc.weight", "fc.bias", output="logits", transB=1)
    constants = {**weights, "mean": MEAN[:, None, None], "deviation": DEVIATION[:, None, None]}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["n", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 1000])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, ir_version=8, opset_imports=opsets), target)


def to_torchscript(weights: Weights, target: str) -> None:
    import torch
    from torch.nn import functional

    constants = {**weights, "mean": MEAN[:, None, None], "deviation": DEVIATION[:, None, None]}

    class ResNet(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            for name, array in constants.items():
                self.register_buffer(name.replace(".", "_"), torch.from_numpy(array))

        def layer(self, name: str) -> list[Any]:
            prefix = name.replace(".", "_")
            return [getattr(self, f"{prefix}_weight"), getattr(self, f"{prefix}_bias")]

        def forward(self, pixels: Any) -> Any:
            operations = Operations(
                lambda x, name, stride, pad: functional.conv2d(x, *self.layer(name), stride, pad),
                torch.relu_,
                lambda x, y: x.add_(y),
                lambda x: functional.max_pool2d(x, 3, 2, 1),
            )
            features = _network((pixels - self.mean) / self.deviation, operations)
            return functional.linear(features.mean((2, 3)), *self.layer("fc"))

    torch.jit.trace(ResNet().eval(), torch.zeros(2, 3, SIDE, SIDE)).save(target)


def to_savedmodel(weights: Weights, target: str, from_files: bool = False) -> None:
    import tensorflow as tf

    def convolve(x: Any, name: str, stride: int, pad: int) -> Any:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        # With a stride of 2, "SAME" pads one side more than the other, unlike PyTorch.
        padding = "SAME" if stride == 1 else [[0, 0], [pad, pad], [pad, pad], [0, 0]]
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), weights[f"{name}.bias"])

    def max_pool(x: Any) -> Any:
        # Zeros pad as well as minus infinity does, since a ReLU comes just before.
        return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")

    def classify(x: Any) -> Any:
        operations = Operations(convolve, tf.nn.relu, tf.add, max_pool)
        pooled = tf.reduce_mean(_network((x - MEAN) / DEVIATION, operations), [1, 2])
        return {"logits": tf.matmul(pooled, weights["fc.weight"].T) + weights["fc.bias"]}

    def decode(content: Any) -> Any:
        """As `codec/images.py` does. The operation reads PNG too."""
        image = tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")
        side = tf.reduce_min(tf.shape(image)[:2])
        square = tf.image.resize_with_crop_or_pad(image, side, side)
        # Pillow rounds to bytes after each direction.
        for size in ([side, SIDE], [SIDE, SIDE]):
            square = tf.image.resize(square, size, "bicubic", antialias=True)
            square = tf.clip_by_value(tf.floor(square + 0.5), 0, 255)
        return tf.ensure_shape(square / 255, [SIDE, SIDE, 3])

    def from_image(image: Any) -> Any:
        return classify(tf.map_fn(decode, image, fn_output_signature=tf.float32))

    def from_pixels(pixels: Any) -> Any:
        return classify(tf.transpose(pixels, [0, 2, 3, 1]))

    function, spec = (
        (from_image, tf.TensorSpec([None], tf.string, "image"))
        if from_files
        else (from_pixels, tf.TensorSpec([None, 3, SIDE, SIDE], tf.float32, "pixels"))
    )
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, target, signatures=module.serve)


def main(kind: str, source: str, target: str) -> None:
    if kind == "weights":
        fetch(source, target)
    elif kind.startswith("savedmodel"):
        to_savedmodel(dict(np.load(source)), target, from_files=kind == "savedmodel-image")
    else:
        {"onnx": to_onnx, "torchscript": to_torchscript}[kind](dict(np.load(source)), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
