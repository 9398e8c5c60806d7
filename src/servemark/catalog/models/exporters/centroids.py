"""`centroids.py FORMAT CENTROIDS.npy TARGET`: the same float64 arithmetic in each format."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _terms(centroids: Array) -> tuple[Array, Array, Array]:
    """The nearest centroid minimises `(x - centre) @ weights + bias`.

    That is the squared distance less a term in x alone. Centring keeps it accurate far from zero.
    """
    centre = centroids.mean(axis=0)
    centred = centroids - centre
    return centre, np.ascontiguousarray(-2 * centred.T), np.square(centred).sum(axis=1)


def to_onnx(centre: Array, weights: Array, bias: Array, target: str) -> None:
    from onnx import TensorProto, helper, numpy_helper, save

    constants = {"centre": centre, "weights": weights, "bias": bias}
    graph = helper.make_graph(
        [
            helper.make_node("Sub", ["features", "centre"], ["centred"]),
            helper.make_node("Gemm", ["centred", "weights", "bias"], ["scores"]),
            helper.make_node("ArgMin", ["scores"], ["index"], axis=1, keepdims=0),
            helper.make_node("Cast", ["index"], ["cluster_index"], to=TensorProto.INT32),
        ],
        "kmeans",
        [helper.make_tensor_value_info("features", TensorProto.DOUBLE, ["n", len(centre)])],
        [helper.make_tensor_value_info("cluster_index", TensorProto.INT32, ["n"])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, ir_version=8, opset_imports=opsets), target)


def to_torchscript(centre: Array, weights: Array, bias: Array, target: str) -> None:
    import torch

    class Nearest(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            for name, array in (("centre", centre), ("weights", weights), ("bias", bias)):
                self.register_buffer(name, torch.from_numpy(array))

        def forward(self, features: Any) -> Any:
            return torch.addmm(self.bias, features - self.centre, self.weights).argmin(1).int()

    torch.jit.trace(Nearest().eval(), torch.from_numpy(np.stack([centre, centre]))).save(target)


def to_savedmodel(centre: Array, weights: Array, bias: Array, target: str) -> None:
    import tensorflow as tf

    def nearest(features: Any) -> Any:
        scores = tf.matmul(features - centre, weights) + bias
        return {"cluster_index": tf.argmin(scores, axis=1, output_type=tf.int32)}

    module = tf.Module()
    features = tf.TensorSpec([None, len(centre)], tf.float64, "features")
    module.serve = tf.function(nearest, input_signature=[features], autograph=False)
    tf.saved_model.save(module, target, signatures=module.serve)


if __name__ == "__main__":
    writers = {"onnx": to_onnx, "torchscript": to_torchscript, "savedmodel": to_savedmodel}
    writers[sys.argv[1]](*_terms(np.load(sys.argv[2])), sys.argv[3])
