"""The `tensorflow` runtime."""

from typing import Any

from servemark.codec import BadInputError, Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded


def load(config: Config) -> Loaded:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(config.threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    saved = tf.saved_model.load(config.artifact)
    if "serving_default" not in saved.signatures:
        raise ValueError("it has no signature named serving_default; export it with one")
    function = saved.signatures["serving_default"]
    specs = dict(sorted(function.structured_input_signature[1].items()))

    def call(tensors: Tensors) -> Any:
        try:
            result = function(**{n: tf.constant(it, specs[n].dtype) for n, it in tensors.items()})
        except tf.errors.InvalidArgumentError as error:
            raise BadInputError(error.message) from None
        return {
            name: (tf.cast(it, tf.float32) if it.dtype == tf.bfloat16 else it).numpy()
            for name, it in sorted(result.items())
        }

    def describe() -> dict[str, Any]:
        kinds = {"string": "str", "bfloat16": "float32"}
        inputs = [
            {
                "name": name,
                "dtype": kinds.get(spec.dtype.name, spec.dtype.name),
                "shape": [size or -1 for size in spec.shape.as_list()] if spec.shape.rank else [],
            }
            for name, spec in specs.items()
        ]
        ends = (*specs.values(), *function.structured_outputs.values())
        return {"inputs": inputs, "coarse": any(it.dtype == tf.bfloat16 for it in ends)}

    # The variables live only as long as `saved` does.
    call.owner = saved  # type: ignore[attr-defined]
    return Loaded(call, describe)
