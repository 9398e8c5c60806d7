"""Finds a method's request type: in a .proto file, in a protoset, or by asking the server."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from servemark.catalog.protocols import protos
from servemark.core import files, limits
from servemark.core.errors import InputError, ServemarkError, unknown
from servemark.core.wire import Endpoint, Request
from servemark.measure import call, printable

REFLECTION_TIMEOUT_S = 10.0
MOST_FILES = 1000


def from_proto(path: Path, import_paths: Sequence[str]) -> list[FileDescriptorProto]:
    path = next((it for root in ("", *import_paths) if (it := Path(root, path)).exists()), path)
    files.check_size(path, limits.TEXT_DATA_BYTES)
    # protoc names a file after the first root that holds it, and imports must use that name.
    roots = dict.fromkeys(it.resolve() for it in (*map(Path, import_paths), path.parent, Path()))
    compiled = protos.compile_proto(path.resolve(), list(roots))
    return list(FileDescriptorSet.FromString(compiled).file)


def from_protoset(path: Path) -> list[FileDescriptorProto]:
    content = files.read_bytes(path, limits.TEXT_DATA_BYTES)
    try:
        return list(FileDescriptorSet.FromString(content).file)
    except DecodeError:
        raise InputError(
            f"{path} is not a protoset. Make one with protoc --include_imports "
            "--descriptor_set_out."
        ) from None


def _reflect(server: Endpoint, **question: Any) -> Any:
    """The stream is two-way, but one question and its answer look just like a unary call."""
    request = Request(ServerReflectionRequest(**question).SerializeToString())
    for version in ("v1", "v1alpha"):
        path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        reply = call(replace(server, path=path), request, REFLECTION_TIMEOUT_S)
        if isinstance(reply, bytes):
            return ServerReflectionResponse.FromString(reply)
        # tonic reports an unknown symbol as the call's status, not inside a reply.
        if reply.code == "gRPC NOT_FOUND":
            return ServerReflectionResponse()
        if reply.kind != "not-found":
            raise ServemarkError(f"reflection failed with {reply.cause}.")
    raise InputError(f"{server.address} does not offer reflection. Give --proto or --protoset.")


def from_reflection(server: Endpoint, service: str) -> list[FileDescriptorProto]:
    found: dict[str, FileDescriptorProto] = {}

    def fetch(**question: str) -> None:
        reply = _reflect(server, **question).file_descriptor_response
        for file in map(FileDescriptorProto.FromString, reply.file_descriptor_proto):
            found[file.name] = file

    try:
        fetch(file_containing_symbol=service)
        if not found:
            listed = _reflect(server, list_services="*").list_services_response.service
            raise InputError(unknown("service", service, [printable(item.name) for item in listed]))
        while missing := {name for file in found.values() for name in file.dependency} - set(found):
            fetch(file_by_filename=(name := min(missing)))
            if name not in found or len(found) > MOST_FILES:
                raise ServemarkError(f"reflection does not give {printable(name)}. Use --proto.")
    except DecodeError:
        raise ServemarkError("the server's reflection reply is malformed. Use --proto.") from None
    return list(found.values())


def split_call(name: str) -> tuple[str, str]:
    service, _, method = name.strip("/.").replace("/", ".").rpartition(".")
    if not service:
        raise InputError(
            f"--call {name!r} must be package.Service/Method or package.Service.Method."
        )
    return service, method


def find_method(described: Iterable[FileDescriptorProto], service: str, method: str) -> Any:
    described = list(described)
    services = {f"{f.package}.{s.name}".lstrip("."): s for f in described for s in f.service}
    if service not in services:
        raise InputError(unknown("service", service, services))
    methods = {declared.name: declared for declared in services[service].method}
    if method not in methods:
        raise InputError(unknown("method", method, methods))
    try:
        return protos.pool_of(described).FindServiceByName(service).methods_by_name[method]
    except TypeError as error:
        raise InputError(f"{error}. Build the protoset with --include_imports.") from None
