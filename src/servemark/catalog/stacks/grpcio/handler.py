"""`handler.py THREADS`: a gRPC server with health, reflection and a graceful stop."""

import signal
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from servemark.codec import BadInputError
from servemark.guest import batching, oip, runtimes, workers
from servemark.guest.config import GRACE_S, Config, address, in_bundle, read

from . import clustering

_SERVICES = {"clustering-grpc": clustering, "oip-grpc": oip}
_BACKLOG = 200_000


def _handler(method: Any, answer: Callable[[Any], Mapping[str, Any]]) -> Any:
    reply = message_factory.GetMessageClass(method.output_type)

    def handle(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return reply(**answer(request))
        except BadInputError as error:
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
        ThreadPoolExecutor(int(sys.argv[1])),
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
        descriptors = in_bundle(f"{protocol}.descriptors").read_bytes()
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
    host, port = address("grpc")
    server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    server.start()
    signal.sigwait(workers.STOP_SIGNALS)
    checker.enter_graceful_shutdown()
    server.stop(GRACE_S).wait()


if __name__ == "__main__":
    workers.run(read(), _work)
