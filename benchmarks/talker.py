"""An OpenAI server of known timing, as a program: `python -m benchmarks.talker SCRIPT`.

It prints a line when it listens, at its first request, and when the script's streams begin and end.
The last line has the times that it really kept, from the kernel's stamp on each request.
"""

import heapq
import json
import select
import socket
import statistics
import struct
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, repeat
from typing import Any

SO_TIMESTAMPNS = 35
FAULTS = ("error object", "error event", "early end", "cut connection", "empty answer")
"""The nth comes 2 ** n times, so that a count of failures says which kinds were found."""
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


@dataclass(frozen=True)
class Script:
    streams: int
    tokens: int
    ttft_s: float = 0.1
    gap_s: float = 0.01
    faults: bool = False


def _chunk(text: str) -> bytes:
    return b"%x\r\n%s\r\n" % (len(text), text.encode())


def _event(**fields: Any) -> bytes:
    about = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return _chunk(f"data: {json.dumps(about | fields)}\n\n")


def _delta(finish: str | None = None, **delta: str) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


OPENING, TOKEN, DONE = (
    HEAD + _delta(role="assistant", content=""),
    _delta(content=" the"),
    _chunk("data: [DONE]\n\n") + LAST_CHUNK,
)
_ERROR = json.dumps({"error": {"message": "out of memory", "type": "server_error", "code": 500}})


def _ending(tokens: int, fault: str | None) -> bytes:
    usage = {"prompt_tokens": 32, "completion_tokens": tokens, "total_tokens": 32 + tokens}
    return {
        "error object": _chunk(f"data: {_ERROR}\n\n") + DONE,
        "error event": _chunk('event: error\ndata: {"message": "overloaded"}\n\n') + LAST_CHUNK,
        "early end": LAST_CHUNK,
        "cut connection": b"",
    }.get(fault or "", _delta("length") + _event(choices=[], usage=usage) + DONE)


@dataclass
class _Stream:
    peer: socket.socket
    asked: float
    tokens: int
    fault: str | None
    scripted: bool
    sent: int = 0
    first: float = 0.0


@dataclass
class Talker:
    script: Script
    faults: Iterator[str | None]
    due: list[tuple[float, int, _Stream]] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)
    said: set[str] = field(default_factory=set)
    kept: list[tuple[float, float]] = field(default_factory=list)

    def say(self, word: str, **more: float) -> None:
        if word not in self.said:
            self.said.add(word)
            print(json.dumps({"word": word, "at": time.time(), **more}), flush=True)

    def answer(self, peer: socket.socket, head: bytes, body: bytes, asked: float) -> None:
        if not head.startswith(b"POST"):
            models = b'{"object": "list", "data": [{"id": "mock", "object": "model"}]}'
            kind = b"content-type: application/json\r\ncontent-length: %d" % len(models)
            peer.sendall(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (kind, models))
            return
        self.say("asked")
        request = json.loads(body)
        # A tool may first try the server with a very short request.
        wanted = request.get("max_completion_tokens") or request.get("max_tokens") or 1000
        stream = _Stream(peer, asked, wanted, None, scripted=wanted > 4)
        if stream.scripted:
            self.say("begun")
            stream.fault = next(self.faults)
            stream.tokens = self.script.tokens // (2 if stream.fault else 1)
            stream.tokens *= stream.fault != "empty answer"
        peer.sendall(OPENING)
        heapq.heappush(self.due, (asked + self.script.ttft_s, next(self.numbers), stream))

    def speak(self) -> None:
        due, number, stream = self.due[0]
        stream.sent += 1
        last = stream.sent >= stream.tokens
        words = TOKEN * bool(stream.tokens) + (
            _ending(stream.tokens, stream.fault) if last else b""
        )
        now = time.time()
        stream.first = stream.first or now
        if stream.peer.fileno() >= 0:
            stream.peer.sendall(words)
        if not last:
            heapq.heapreplace(self.due, (due + self.script.gap_s, number, stream))
            return
        heapq.heappop(self.due)
        if stream.fault == "cut connection":
            stream.peer.shutdown(socket.SHUT_RDWR)
        if stream.scripted:
            each = (now - stream.first) / max(1, stream.tokens - 1)
            self.kept.append((1000 * (stream.first - stream.asked), 1000 * each))
        if len(self.kept) == self.script.streams:
            ttft_ms, tpot_ms = map(statistics.median, zip(*self.kept, strict=True))
            self.say("ended", ttft_ms=ttft_ms, tpot_ms=tpot_ms)

    def read(self, peer: socket.socket, held: bytearray) -> bool:
        data, stamps, _, _ = peer.recvmsg(1 << 16, 64)
        held += data
        head, ended, body = bytes(held).partition(b"\r\n\r\n")
        stated = head.lower().partition(b"content-length:")[2].split()
        if ended and len(body) >= int(stated[0] if stated else 0):
            held.clear()
            stamped = [struct.unpack("qq", stamp) for _, _, stamp in stamps]
            asked = stamped[0][0] + stamped[0][1] / 1e9 if stamped else time.time()
            self.answer(peer, head, body, asked)
        return bool(data)


def serve(script: Script) -> None:
    broken = (repeat(fault, 2**n) for n, fault in enumerate(FAULTS) if script.faults)
    talker = Talker(script, chain(*broken, repeat(None)))
    listener, poll = socket.create_server(("127.0.0.1", 0), backlog=4096), select.epoll()
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    poll.register(listener, select.EPOLLIN)
    peers: dict[int, tuple[socket.socket, bytearray]] = {}
    talker.say("listening", port=listener.getsockname()[1])
    while True:
        wait_s = max(0, talker.due[0][0] - time.time()) if talker.due else None
        # select's timeout is in microseconds, where epoll's is in milliseconds.
        for number, _ in poll.poll(0) if select.select([poll], [], [], wait_s)[0] else ():
            if number == listener.fileno():
                peer, _ = listener.accept()
                peers[peer.fileno()] = peer, bytearray()
                poll.register(peer, select.EPOLLIN)
                continue
            try:
                alive = talker.read(*peers[number])
            except ConnectionError:
                alive = False
            if not alive:
                peers.pop(number)[0].close()
        until = time.time()
        while talker.due and talker.due[0][0] <= until:
            talker.speak()


if __name__ == "__main__":
    serve(Script(**json.loads(sys.argv[1])))
