"""Compiles .proto files at run time, so that no generated code is tied to a protobuf version."""

import functools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from servemark.core.errors import InputError

OWN = Path(__file__).with_name("proto")


def compile_proto(file: Path, roots: Sequence[Path]) -> bytes:
    """A serialised FileDescriptorSet of the file and all that it imports."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "descriptors")
        options = [f"--proto_path={root.absolute()}" for root in roots]
        options += ["--include_imports", f"--descriptor_set_out={out}", str(file.absolute())]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return out.read_bytes()
    if missing := re.findall(r"^(.+): File not found\.$", done.stderr, re.MULTILINE):
        tried = "".join(f"\n  {root.absolute()}" for root in roots)
        raise InputError(
            f"{file} imports {', '.join(missing)}, which is under none of these roots:{tried}\n"
            "Add the folder that holds it with --import-paths."
        )
    raise InputError(f"{file} does not compile:\n{done.stderr.strip()[:2000]}")


def pool_of(files: Iterable[descriptor_pb2.FileDescriptorProto]) -> descriptor_pool.DescriptorPool:
    """Takes the files in any order."""
    pool = descriptor_pool.DescriptorPool()
    waiting = {file.name: file for file in files}

    def add(name: str) -> None:
        if file := waiting.pop(name, None):
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in list(waiting):
        add(name)
    return pool


@functools.cache
def own_descriptors(name: str) -> bytes:
    return compile_proto(OWN / f"{name}.proto", [OWN])


@functools.cache
def own_message(proto: str, full_name: str) -> Any:
    return message_factory.GetMessageClass(_own_pool(proto).FindMessageTypeByName(full_name))


@functools.cache
def _own_pool(name: str) -> descriptor_pool.DescriptorPool:
    return pool_of(descriptor_pb2.FileDescriptorSet.FromString(own_descriptors(name)).file)
