"""The `fastapi` stack: the Open Inference Protocol over REST, and plain records, on uvicorn."""

import asyncio
import signal
import socket
import traceback
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from servemark.codec import BadInputError, Tensors, oip_wire
from servemark.guest import batching, oip, records, runtimes, workers
from servemark.guest.config import GRACE_S, Config, address, read

_KEEP_ALIVE_S = 3600
_BACKLOG = 65_535


class _TooLargeError(Exception):
    pass


class _ModelError(Exception):
    pass


_STATUSES = {BadInputError: 400, oip.UnknownModelError: 404, _TooLargeError: 413, _ModelError: 500}


def _application(config: Config, predict: runtimes.Predict) -> FastAPI:
    app = FastAPI(openapi_url=None)
    batcher = batching.Batcher(config, predict) if config.max_batch else None
    reader = records.Reader(config)

    def require_model(request: Request) -> None:
        named = request.path_params
        oip.require_model(config, named["name"], named.get("version", ""))

    async def receive(request: Request) -> bytearray:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > config.max_message_bytes:
                raise _TooLargeError(f"over {config.max_message_bytes:,} bytes")
        return body

    async def answer(inputs: Tensors) -> Tensors:
        try:
            if batcher:
                return await asyncio.wrap_future(batcher.submit(inputs))
            # On the event loop: a worker computes one answer at a time, so a thread only costs.
            return predict(inputs)
        except BadInputError:
            raise
        except Exception as error:  # The model may raise anything.
            traceback.print_exc()
            raise _ModelError(f"the model failed: {error!r}") from None

    @app.post("/v2/models/{name}/versions/{version}/infer")
    @app.post("/v2/models/{name}/infer")
    async def infer(request: Request) -> Response:
        require_model(request)
        body = await receive(request)
        call = oip.RestCall(config, body, request.headers.get(oip_wire.HEADER_LENGTH))
        reply, length = call.reply(await answer(call.inputs))
        if length is None:
            return Response(reply, media_type="application/json")
        headers = {oip_wire.HEADER_LENGTH: str(length)}
        return Response(reply, headers=headers, media_type="application/octet-stream")

    @app.get("/v2/models/{name}/versions/{version}")
    @app.get("/v2/models/{name}")
    async def model_metadata(request: Request) -> dict[str, Any]:
        require_model(request)
        return oip.metadata(config)

    @app.get("/v2/models/{name}/versions/{version}/ready")
    @app.get("/v2/models/{name}/ready")
    async def model_ready(request: Request) -> dict[str, Any]:
        require_model(request)
        return {"name": config.model_name, "ready": True}

    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def health() -> dict[str, Any]:
        return {"live": True, "ready": True}

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        return oip.SERVER

    @app.post("/predict")
    async def plain(request: Request) -> Response:
        calls, count = reader.read(await receive(request))
        # A model may write every answer into the same array.
        answers = [{k: it.copy() for k, it in (await answer(own)).items()} for own in calls]
        return Response(records.write(answers, count), media_type="application/json")

    async def refuse(_: Request, error: Exception) -> Response:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return JSONResponse({"error": str(error)}, status)

    for kind in _STATUSES:
        app.add_exception_handler(kind, refuse)
    return app


def _work(config: Config, predict: runtimes.Predict) -> None:
    # With one shared socket, as `uvicorn --workers` has, one worker accepts most connections.
    host, port = address("http")
    listener = socket.create_server(
        (host, port),
        family=socket.AF_INET6 if ":" in host else socket.AF_INET,
        backlog=_BACKLOG,
        reuse_port=config.workers > 1,
    )
    # Connections inherit this. uvicorn writes head and body apart, which Nagle holds for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(
        uvicorn.Config(
            _application(config, predict),
            loop="uvloop",
            http="httptools",
            ws="none",
            access_log=False,
            log_level="warning",
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=int(GRACE_S),
        )
    )
    # uvicorn raises the signal again once it has stopped, which would look like a worker's death.
    for number in workers.STOP_SIGNALS:
        signal.signal(number, server.handle_exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, workers.STOP_SIGNALS)
    server.run([listener])


if __name__ == "__main__":
    workers.run(read(), _work)
