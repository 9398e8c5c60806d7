"""The server's side of the Open Inference Protocol."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from servemark.codec import BadInputError, Tensors, oip_wire
from servemark.guest.config import Config
from servemark.guest.runtimes import Predict

SERVICE = "inference.GRPCInferenceService"
SERVER = {"name": "servemark", "version": "1", "extensions": ["binary_tensor_data"]}
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a request that breaks the protocol can raise."""


class UnknownModelError(Exception):
    pass


def malformed(error: Exception) -> BadInputError:
    cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
    return BadInputError(f"the request is malformed: {cause}")


def require_model(config: Config, name: str, version: str = "") -> None:
    if name != config.model_name or version not in ("", "1"):
        raise UnknownModelError(f"the only model here is {config.model_name!r}, version 1")


def metadata(config: Config) -> dict[str, Any]:
    return {
        "name": config.model_name,
        "versions": ["1"],
        "platform": config.runtime,
        "inputs": oip_wire.described(config.inputs),
        "outputs": oip_wire.described(config.outputs),
    }


def _chosen(outputs: Tensors, names: Sequence[str]) -> Tensors:
    if unknown := [name for name in names if name not in outputs]:
        raise BadInputError(f"there is no output {unknown[0]!r}, only {', '.join(outputs)}")
    return {name: outputs[name] for name in names} if names else outputs


class RestCall:
    """One request over REST: its inputs, and how it wants to be answered."""

    def __init__(self, config: Config, body: Any, json_length: str | int | None = None) -> None:
        """`body` is bytes, or JSON that the framework has parsed."""
        try:
            head, tail = body, memoryview(b"")
            if isinstance(body, bytes | bytearray):
                view, length = memoryview(body), int(json_length or len(body))
                head, tail = oip_wire.parse_json(view[:length]), view[length:]
            self.inputs = oip_wire.read_rest(head["inputs"], tail, config.files)
            self._head = {"model_name": config.model_name}
            if "id" in head:
                self._head["id"] = str(head["id"])
            self._binary = bool((head.get("parameters") or {}).get("binary_data_output"))
            self._wanted = {
                str(output["name"]): (output.get("parameters") or {}).get("binary_data")
                for output in head.get("outputs") or ()
            }
        except MALFORMED as error:
            raise malformed(error) from None

    def reply(self, outputs: Tensors) -> tuple[bytes, int | None]:
        """The body, and the length of its JSON part if any tensor is binary."""
        outputs = _chosen(outputs, list(self._wanted))
        asked = ((name, self._wanted.get(name)) for name in outputs)
        binary = [name for name, own in asked if (self._binary if own is None else own)]
        body, length = oip_wire.write_rest(self._head, "outputs", outputs, binary)
        return body, length if binary else None


def methods(config: Config, predict: Predict) -> dict[str, Callable[[Any], Mapping[str, Any]]]:
    """For gRPC. Each takes a request message and returns the fields of its reply."""

    def infer(request: Any) -> dict[str, Any]:
        require_model(config, request.model_name, request.model_version)
        try:
            inputs = oip_wire.read_grpc(request.inputs, request.raw_input_contents, config.files)
        except MALFORMED as error:
            raise malformed(error) from None
        names = [output.name for output in request.outputs]
        outputs, raws = oip_wire.write_grpc(_chosen(predict(inputs), names))
        head = {"model_name": config.model_name, "id": request.id}
        return {**head, "outputs": outputs, "raw_output_contents": raws}

    def about(request: Any, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        require_model(config, request.name, request.version)
        return fields

    return {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": True},
        "ServerMetadata": lambda _: SERVER,
        "ModelReady": lambda request: about(request, {"ready": True}),
        "ModelMetadata": lambda request: about(request, metadata(config)),
        "ModelInfer": infer,
    }
