"""The `fastapi` stack: the Open Inference Protocol over REST, on uvicorn."""

import asyncio
import signal
import socket
import traceback
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from . import batching, oip, oip_wire, runtimes, workers
from .config import GRACE_S, Config, read

_KEEP_ALIVE_S = 3600
_BACKLOG = 65_535


def _application(config: Config, predict: runtimes.Predict) -> FastAPI:
    app = FastAPI(openapi_url=None)
    batcher = batching.Batcher(config, predict) if config.max_batch else None

    def require_model(request: Request) -> None:
        named = request.path_params
        oip.require_model(config, named["name"], named.get("version", ""))

    @app.post("/v2/models/{name}/versions/{version}/infer")
    @app.post("/v2/models/{name}/infer")
    async def infer(request: Request) -> Response:
        require_model(request)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > config.max_message_bytes:
                return JSONResponse({"error": f"over {config.max_message_bytes:,} bytes"}, 413)
        call = oip.RestCall(config, body, request.headers.get(oip_wire.HEADER_LENGTH))
        try:
            if batcher:
                outputs = await asyncio.wrap_future(batcher.submit(call.inputs))
            else:
                # On the event loop: a worker computes one answer at a time, so a thread only costs.
                outputs = predict(call.inputs)
        except runtimes.BadInputError:
            raise
        except Exception as error:  # The model may raise anything.
            traceback.print_exc()
            return JSONResponse({"error": f"the model failed: {error!r}"}, 500)
        reply, length = call.reply(outputs)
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

    @app.exception_handler(runtimes.BadInputError)
    @app.exception_handler(oip.UnknownModelError)
    async def refuse(_: Request, error: Exception) -> Response:
        status = 404 if isinstance(error, oip.UnknownModelError) else 400
        return JSONResponse({"error": str(error)}, status)

    return app


def _work(config: Config, predict: runtimes.Predict) -> None:
    # With one shared socket, as `uvicorn --workers` has, one worker accepts most connections.
    listener = socket.create_server(
        (config.host, config.ports["http"]),
        family=socket.AF_INET6 if ":" in config.host else socket.AF_INET,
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
