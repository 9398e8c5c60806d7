"""A language model of known timing on loopback, which speaks OpenAI's protocols and Ollama's.

A token is a word. `python -m support.llm_server ttft_s=0.1 gap_s=0.01` prints its URL, and serves.
"""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import threading
import time
from dataclasses import dataclass, field

from support import http_server

FAULTS = ("error", "error-event", "cut", "unfinished", "empty", "stall", "buffered", "http-500")
"""Those of a stream strike halfway. Embeddings know error, empty, short and http-500."""


@dataclass
class Llm:
    ttft_s: float = 0.0
    gap_s: float = 0.0
    prefill_s: float = 0.0
    """More time to the first token, for each of the prompt's that is not cached."""
    slots: int = 100_000
    """Further requests wait their turn."""
    tokens: int = 16
    """In an answer, unless fewer are allowed, or more demanded with ignore_eos."""
    per_chunk: int = 1
    reasoning: int = 0
    """So many of the first tokens are reasoning."""
    template: int = 0
    """Tokens that a chat's template adds."""
    count: object = lambda text: len(text.split())
    usage: bool = True
    cache: bool = False
    models: tuple = ("tiny",)
    key: str | None = None
    refuses: tuple = ()
    """Fields that get a 400."""
    version: str = ""
    """An answer follows from its prompt. This changes its second half."""
    drifts: bool = False
    """Whether the second half also changes when other requests are running."""
    fault: str | None = None
    fault_every: int = 1
    stall_s: float = 0.5
    width: int = 8
    """Of an embedding."""
    url: str = ""
    requests: list = field(default_factory=list)
    """All that came, as `http_server.Seen`."""
    bodies: list = field(default_factory=list)
    """The JSON of each POST."""
    answers: list = field(default_factory=list)

    def __post_init__(self):
        self._free, self._running, self._seen = asyncio.Semaphore(self.slots), 0, []

    @property
    def prompts(self):
        return [prompt_of(body) for body in self.bodies]

    async def __call__(self, request, writer):
        path = request.path.partition("?")[0]
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return _json({"error": f"wrong key: {request.headers.get('authorization')}"}, 401)
        if path.endswith("/v1/models"):
            return _json({"object": "list", "data": [{"id": it} for it in self.models]})
        if path.endswith("/api/tags"):
            return _json({"models": [{"name": it} for it in self.models]})
        routes = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
        if not path.endswith((*routes, "/api/chat", "/api/generate")) or "/v1/v1" in path:
            return _json({"error": "no such route"}, 404)
        self.bodies.append(body := json.loads(request.body))
        if refused := [name for name in self.refuses if name in body]:
            return _json({"error": {"message": f"Unrecognized argument: {refused[0]}"}}, 400)
        fault = self.fault if len(self.bodies) % self.fault_every == 0 else None
        if fault == "http-500":
            return _json({"error": "out of memory"}, 500)
        async with self._free:
            self._running += 1
            try:
                if "input" in body:
                    return await self._embed(body, fault)
                return await self._generate(body, "/api/" in path, fault, writer)
            finally:
                self._running -= 1

    async def _embed(self, body, fault):
        await asyncio.sleep(self.ttft_s)
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        data = [
            {"index": index, "embedding": [draw() for _ in range(self.width * (fault != "empty"))]}
            for index, text in enumerate(texts[fault == "short" :])
            for draw in [random.Random(text).random]
        ]
        usage = {"prompt_tokens": sum(self.count(it) + self.template for it in texts)}
        whole = {"object": "list", "data": data, **({"usage": usage} if self.usage else {})}
        return _json({"error": {"message": "out of memory"}} if fault == "error" else whole)

    def _cached(self, prompt):
        if not self.cache:
            return 0
        words = prompt.split()
        found = max((_alike(words, it) for it in self._seen), default=0)
        self._seen = [*self._seen[-255:], words]
        return found

    def _words(self, body):
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        limit = limit or body.get("options", {}).get("num_predict") or self.tokens
        count = limit if body.get("ignore_eos") else min(limit, self.tokens)
        draw = random.Random(prompt_of(body))
        late = self.version + "x" * (self.drifts and self._running > 1)
        return [f" w{draw.randrange(1000):03}{late * (2 * n >= count)}" for n in range(count)]

    async def _generate(self, body, ollama, fault, writer):
        began, prompt, chat = time.monotonic(), prompt_of(body), "messages" in body
        size, cached = self.count(prompt) + self.template * chat, self._cached(prompt)
        first_at = began + self.ttft_s + self.prefill_s * (size - cached)
        streams, held = body.get("stream", ollama), []
        wire = (_Ollama if ollama else _OpenAi)(chat, streams)

        def send(event):
            held.append(event)
            if streams and fault != "buffered" and event:
                writer.write(b"%x\r\n%s\r\n" % (len(event), held.pop()))

        if streams:
            head = f"HTTP/1.1 200 OK\r\ncontent-type: {wire.media}\r\ntransfer-encoding: chunked"
            writer.write(f"{head}\r\n\r\n".encode())
            send(wire.opening())
        await asyncio.sleep(first_at - time.monotonic())
        words = [] if fault == "empty" else self._words(body)
        self.answers.append("".join(words[self.reasoning :]))
        for index in range(0, len(words), self.per_chunk):
            chunk = words[index : index + self.per_chunk]
            if fault and index <= len(words) // 2 < index + len(chunk):
                if fault == "cut":
                    return None
                if fault in ("error", "error-event", "unfinished"):
                    if not streams:
                        return _json({"error": {"message": "out of memory"}})
                    send(b"" if fault == "unfinished" else wire.error(fault == "error-event"))
                    return b"0\r\n\r\n"
                first_at += self.stall_s * (fault == "stall")
            # On a timetable, which a late timer does not shift.
            await asyncio.sleep(first_at + (index + len(chunk) - 1) * self.gap_s - time.monotonic())
            if writer.is_closing():
                return None
            send(wire.chunk("".join(chunk), index < self.reasoning))
        asked = ollama or not streams or body.get("stream_options", {}).get("include_usage")
        counts = (size, len(words), cached if self.cache else None)
        last = wire.closing(
            self.answers[-1] if streams else "".join(words), asked and self.usage and counts
        )
        if not streams:
            return http_server.reply(last, headers="content-type: application/json\r\n")
        rest = b"".join([*held, last])
        return b"%x\r\n%s\r\n0\r\n\r\n" % (len(rest), rest)


@dataclass
class _OpenAi:
    chat: bool
    streams: bool
    media = "text/event-stream"

    def _event(self, choices, **more):
        return b"data: %s\n\n" % json.dumps({"id": "1", "choices": choices, **more}).encode()

    def _choice(self, delta, finish=None):
        said = {"delta" if self.streams else "message": delta}
        said = said if self.chat else {"text": delta.get("content", "")}
        return [{"index": 0, **said, "finish_reason": finish}]

    def opening(self):
        return self._event(self._choice({"role": "assistant", "content": ""}))

    def chunk(self, text, thought):
        name = "reasoning_content" if thought and self.chat else "content"
        return self._event(self._choice({name: text}))

    def error(self, named):
        said = b'data: {"error": {"message": "out of memory"}}\n\n'
        return b"event: error\ndata: out of memory\n\n" if named else said + b"data: [DONE]\n\n"

    def closing(self, text, counts):
        usage = counts and {"prompt_tokens": counts[0], "completion_tokens": counts[1]}
        if counts and counts[2] is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": counts[2]}
        if not self.streams:
            whole = {"choices": self._choice({"content": text}, "length"), "usage": usage or None}
            return json.dumps(whole).encode()
        counted = self._event([], usage=usage) if usage else b""
        return self._event(self._choice({}, "length")) + counted + b"data: [DONE]\n\n"


class _Ollama(_OpenAi):
    media = "application/x-ndjson"

    def _line(self, text, thought=False, **more):
        name = "thinking" if thought else "content" if self.chat else "response"
        said = {"message": {"role": "assistant", name: text}} if self.chat else {name: text}
        return json.dumps({**said, "done": False, **more}).encode() + b"\n"

    def opening(self):
        return b""

    def chunk(self, text, thought):
        return self._line(text, thought)

    def error(self, named):
        return b'{"error": "out of memory"}\n'

    def closing(self, text, counts):
        usage = {"prompt_eval_count": counts[0], "eval_count": counts[1]} if counts else {}
        return self._line("" if self.streams else text, done=True, **usage)


def _alike(first, second):
    return sum(itertools.takewhile(bool, map(str.__eq__, first, second)))


def _json(document, status=200):
    media = "content-type: application/json\r\n"
    return http_server.reply(json.dumps(document).encode(), status, media)


def prompt_of(body):
    if "messages" in body:
        return " ".join(str(message["content"]) for message in body["messages"])
    return body.get("prompt") or body["input"]


@contextlib.contextmanager
def serve(port=0, **behaviour):
    """Yields the `Llm`, whose fields may be changed while it runs."""
    llm = Llm(**behaviour)
    with http_server.serve(llm, port=port) as server:
        llm.url, llm.requests = server.url, server.requests
        yield llm


if __name__ == "__main__":
    settings = dict(argument.split("=", 1) for argument in sys.argv[1:])
    with serve(**{name: json.loads(value) for name, value in settings.items()}) as running:
        print(running.url, flush=True)
        threading.Event().wait()
