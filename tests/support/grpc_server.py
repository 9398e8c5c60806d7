"""gRPC's own server (C-core), answering any method with what a test supplies."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc


@contextlib.contextmanager
def serve(
    handler=lambda body, context: body,
    options=(),
    credentials=None,
    workers=64,
    shape="unary_unary",
):
    """Yields HOST:PORT."""

    class AnyMethod(grpc.GenericRpcHandler):
        def service(self, details):
            if not details.method.startswith("/grpc.reflection"):
                return getattr(grpc, f"{shape}_rpc_method_handler")(handler)
            return None

    server = grpc.server(ThreadPoolExecutor(workers), [AnyMethod()], options=list(options))
    if credentials:
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()
