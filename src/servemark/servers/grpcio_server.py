"""The `grpcio` stack: a threaded gRPC server with health, reflection and a graceful stop."""

import signal
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from . import batching, clustering, oip, runtimes, workers
from .config import GRACE_S, Config, handler_threads, read

_SERVICES = {"clustering-grpc": clustering, "oip-grpc": oip}
_BACKLOG = 200_000


def _handler(method: Any, answer: Callable[[Any], Mapping[str, Any]]) -> Any:
    reply = message_factory.GetMessageClass(method.output_type)

    def handle(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return reply(**answer(request))
        except runtimes.BadInputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except oip.UnknownModelError as error:
            context.abort(grpc.StatusCode.NOT_FOUND, str(error))

    parse = message_factory.GetMessageClass(method.input_type).FromString
    return grpc.unary_unary_rpc_method_handler(handle, parse, reply.SerializeToString)


def _work(config: Config, predict: runtimes.Predict) -> None:
    pool = descriptor_pool.Default()
    if config.max_batch:
        predict = batching.Batcher(config, predict).wait_for
    server = grpc.server(
        ThreadPoolExecutor(handler_threads(config.max_batch)),
        options=[
            ("grpc.max_receive_message_length", config.max_message_bytes),
            ("grpc.so_reuseport", int(config.workers > 1)),
            # Left alone, C-core sheds calls at random once 1,000 are waiting.
            ("grpc.server.max_pending_requests", _BACKLOG),
            ("grpc.server.max_pending_requests_hard_limit", _BACKLOG),
        ],
    )
    checker, names = health.HealthServicer(), []
    for protocol in config.protocols:
        descriptors = Path(config.folder, f"{protocol}.descriptors").read_bytes()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
            pool.Add(file)
        module = _SERVICES[protocol]
        declared = pool.FindServiceByName(module.SERVICE).methods_by_name
        methods = module.methods(config, predict)
        handlers = {name: _handler(declared[name], answer) for name, answer in methods.items()}
        server.add_registered_method_handlers(module.SERVICE, handlers)
        checker.set(module.SERVICE, health_pb2.HealthCheckResponse.SERVING)
        names.append(module.SERVICE)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    host = f"[{config.host}]" if ":" in config.host else config.host
    server.add_insecure_port(f"{host}:{config.ports['grpc']}")
    server.start()
    signal.sigwait(workers.STOP_SIGNALS)
    checker.enter_graceful_shutdown()
    server.stop(GRACE_S).wait()


if __name__ == "__main__":
    workers.run(read(), _work)
