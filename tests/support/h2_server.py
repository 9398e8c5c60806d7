"""A gRPC server on the independent `h2` library, which rejects any breach of HTTP/2."""

import asyncio
import time

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
from hyperframe.frame import GoAwayFrame

from support.http_server import Seen, Server, listening


def serve(
    delay=0.0,
    settings=None,
    calls_per_connection=None,
    gather=0,
    trailers=None,
    ssl=None,
    frozen=0,
):
    """Echoes each message. `gather` holds replies back until that many can go in one write.

    The first `frozen` connections say nothing more once they have a call.
    """
    server = Server(scheme="grpcs" if ssl else "grpc")
    server.peak, server.pings = 0, []

    async def on_connection(reader, writer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(False, "utf-8"))
        limits = {h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: 100_000, **(settings or {})}
        connection.local_settings = h2.settings.Settings(False, limits)
        connection.initiate_connection()
        calls, held, accepted = {}, [], 0
        freezes = server.connections <= frozen

        def answer(streams):
            for stream in streams:
                request = calls.pop(stream)
                try:
                    connection.send_headers(stream, [(":status", "200"), ("x-call", str(stream))])
                    connection.send_data(stream, request.body, pad_length=stream % 7)
                    connection.send_headers(stream, trailers or [("grpc-status", "0")], True)
                except h2.exceptions.ProtocolError:
                    continue  # The client gave up on it.
            if not writer.is_closing() and not freezes:
                writer.write(connection.data_to_send())

        writer.write(connection.data_to_send())
        while data := await reader.read(1 << 16):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    accepted += 1
                    if accepted <= (calls_per_connection or accepted):
                        headers = dict(event.headers)
                        request = Seen(
                            "POST", headers[":path"], headers, b"", time.monotonic(), accepted
                        )
                        calls[event.stream_id] = request
                        server.requests.append(request)
                        server.peak = max(server.peak, len(calls))
                    if accepted == calls_per_connection:
                        # h2's own GOAWAY would also forbid finishing the calls in hand.
                        writer.write(connection.data_to_send())
                        writer.write(GoAwayFrame(0, last_stream_id=event.stream_id).serialize())
                elif isinstance(event, h2.events.PingReceived):
                    server.pings.append(time.monotonic())
                elif isinstance(event, h2.events.DataReceived):
                    connection.acknowledge_received_data(
                        event.flow_controlled_length, event.stream_id
                    )
                    if event.stream_id in calls:
                        calls[event.stream_id].body += event.data
                elif isinstance(event, h2.events.StreamEnded) and event.stream_id in calls:
                    held.append(event.stream_id)
                    if len(held) >= gather:
                        asyncio.get_running_loop().call_later(delay, answer, held)
                        held = []
            if not (freezes and accepted):
                writer.write(connection.data_to_send())

    return listening(on_connection, server, ssl)
