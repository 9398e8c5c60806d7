"""Programs that write ONNX files. Like the loaders, they run in the model's own environment."""


class UnconvertibleError(Exception):
    """Says which part of a model has no ONNX form."""
