"""A gRPC server with a method of each shape, which records the calls that reach it."""

import contextlib
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from google.protobuf import json_format, message_factory

from servemark.ghz import schema

PROTO = """syntax = "proto3";
package shop;
import "google/protobuf/any.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Size { SMALL = 0; MEDIUM = 1; LARGE = 2; }
message Item {
  string name = 1; int32 count = 2; int64 id = 3; sint64 delta = 4; fixed32 code = 5;
  sfixed64 wide = 6; float weight = 7; double price = 8; bool gift = 9; bytes photo = 10;
  Size size = 11; Item part = 12; repeated Item parts = 13; repeated string labels = 14;
  repeated float features = 15; map<string, string> notes = 16; map<int32, Item> shelves = 17;
  google.protobuf.Timestamp at = 18; google.protobuf.Int64Value serial = 19;
  google.protobuf.Struct extra = 20; google.protobuf.Any other = 21; uint32 wait_ms = 3000;
}
service Till {
  rpc One(Item) returns (Item);
  rpc Word(google.protobuf.StringValue) returns (Item);
  rpc Up(stream Item) returns (Item);
  rpc Down(Item) returns (stream Item);
  rpc Both(stream Item) returns (stream Item);
}
"""


class Recorder(grpc.GenericRpcHandler):
    """It waits `wait_ms` before each reply, streams `count` replies, and fails the name `bad`."""

    def __init__(self, described):
        self.described, self.calls, self.lock, self.open = described, [], threading.Lock(), 0

    @functools.cache  # noqa: B019
    def method(self, path):
        return schema.find_method(self.described, *schema.split_call(path))

    def service(self, details):
        method = self.method(details.method)
        return grpc.stream_stream_rpc_method_handler(functools.partial(self.answer, method))

    def answer(self, method, bodies, context):
        kind, pool = message_factory.GetMessageClass(method.input_type), method.input_type.file.pool
        sent = {k: v for k, v in context.invocation_metadata() if k != "user-agent"}
        with self.lock:
            self.open += 1
            call = SimpleNamespace(messages=[], metadata=sent, at=time.monotonic())
            call.beside, call.peer = self.open, context.peer()
            self.calls.append(call)
        try:
            for body in bodies:
                message = kind.FromString(body)
                call.messages.append(json_format.MessageToDict(message, descriptor_pool=pool))
                if getattr(message, "name", "") == "bad":
                    context.abort(grpc.StatusCode.NOT_FOUND, '=no, "such" <b>item</b>\\')
                for _ in range(getattr(message, "count", 1) if method.server_streaming else 1):
                    time.sleep(getattr(message, "wait_ms", 0) / 1000)
                    yield from [b""] * method.server_streaming
        finally:
            with self.lock:
                self.open -= 1
        yield from [b""] * (not method.server_streaming)

    def take(self):
        calls, self.calls = self.calls, []
        return calls


@contextlib.contextmanager
def recording(proto, credentials=None, **options):
    recorder = Recorder(schema.from_proto(proto, []))
    server = grpc.server(ThreadPoolExecutor(64), [recorder], **options)
    if credentials:
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    recorder.address = f"127.0.0.1:{port}"
    server.start()
    try:
        yield recorder
    finally:
        server.stop(0).wait()


@contextlib.contextmanager
def shop(folder):
    """With the flags that reach it as `target`."""
    (folder / "shop.proto").write_text(PROTO)
    compiled = schema.protos.compile_proto(folder / "shop.proto", [folder])
    (folder / "shop.protoset").write_bytes(compiled)
    with recording(folder / "shop.proto") as recorder:
        recorder.folder = folder
        recorder.target = ["--insecure", "--protoset", folder / "shop.protoset", recorder.address]
        yield recorder
