"""Where requests go and what they hold, as bytes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

from servemark.core.blanks import Script
from servemark.core.errors import InputError

Transport = Literal["http", "grpc"]
Headers = tuple[tuple[str, str], ...]

_SCHEMES: dict[str, tuple[Transport, bool]] = {
    "http": ("http", False),
    "https": ("http", True),
    "grpc": ("grpc", False),
    "grpcs": ("grpc", True),
}
TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SAFE = "%/?:@!$&'()*+,;=[]"
_SET_BY_ENGINE = {
    "http": {"content-length", "transfer-encoding"},
    "grpc": {"content-type", "te", "connection", "transfer-encoding", "keep-alive", "upgrade"},
}


@dataclass(frozen=True)
class Request:
    body: bytes
    headers: Headers = ()
    group: int = 0
    """Requests of one group share a latency histogram."""
    method: str = "POST"
    """HTTP only."""
    path: str = ""
    """A route under the endpoint's own path, as `Endpoint.at` joins them."""
    script: Script | None = None
    """In place of the body, where it differs each time or is several messages."""
    next: int | None = None
    """The index of its conversation's next turn, which is sent only after its answer."""
    judged: bool = True
    """False if the judge knows no right reply to it. Any is then ok, but not verified."""


def openers(requests: Sequence[Request]) -> list[int]:
    """The indexes of those that wait for no earlier turn."""
    later = {request.next for request in requests}
    return [index for index in range(len(requests)) if index not in later]


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    verify: bool = True
    server_name: str | None = None


@dataclass(frozen=True)
class Endpoint:
    transport: Transport
    host: str
    port: int
    path: str = "/"
    headers: Headers = ()
    """The user's own. Their values are secrets, and never stored."""
    tls: Tls | None = None
    http2: bool = False
    """For HTTP. Without TLS, the server must take it with no upgrade."""

    @property
    def multiplexed(self) -> bool:
        return self.http2 or self.transport == "grpc"

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Without the query, which often holds a key."""
        secure = "s" if self.tls else ""
        return f"{self.transport}{secure}://{self.address}{self.path.partition('?')[0]}"

    def at(self, path: str) -> "Endpoint":
        """A route on this server. Its own path stays as a prefix, and its query at the end."""
        prefix, mark, query = self.path.partition("?")
        joint = "&" if mark and "?" in path else mark
        base = prefix if path.startswith("?") else prefix.rstrip("/") + "/"
        route = f"{base}{quote(path.removeprefix('/'), safe=_SAFE)}{joint}{query}"
        return replace(self, path=route) if path else self


def parse_url(url: str, tls: Tls | None = None) -> Endpoint:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError as error:
        # A password with a slash in it is taken for the port.
        cause = "it holds a password, or a stray @" if "@" in url else error
        raise InputError(f"the URL is not valid: {cause}.") from None
    if "@" in parts.netloc:
        raise InputError("the URL holds a password. Send it with --header 'Authorization: ...'.")
    if parts.scheme not in _SCHEMES or not host:
        shown = url.partition("?")[0].rpartition("@")[2]
        raise InputError(
            f"{shown!r} is not a URL. Start it with http://, https://, grpc:// "
            "or grpcs://, as in http://127.0.0.1:8000/predict."
        )
    transport, secure = _SCHEMES[parts.scheme]
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Endpoint(
        transport,
        host,
        port if port is not None else 443 if secure else 80,
        quote(path, safe=_SAFE),
        tls=(tls or Tls()) if secure else None,
    )


def parse_urls(
    urls: Sequence[str], tls: Tls, headers: Headers = (), http2: bool = False
) -> list[Endpoint]:
    """The servers that a user named, with their options checked against them."""
    endpoints = [replace(parse_url(url, tls), headers=headers) for url in urls]
    endpoints = [replace(it, http2=http2 and it.transport == "http") for it in endpoints]
    if not endpoints:
        raise InputError("give at least one URL.")
    if tls != Tls() and not any(endpoint.tls for endpoint in endpoints):
        raise InputError(
            "TLS options (cacert, cert, key, insecure) need an https:// or grpcs:// URL."
        )
    if (tls.cert_file is None) != (tls.key_file is None):
        raise InputError("a client certificate needs both cert and key.")
    checked_headers(headers, endpoints[0].transport)
    return endpoints


def checked_headers(headers: Headers, transport: Transport) -> list[tuple[str, str]]:
    for name, value in headers:
        if not TOKEN.fullmatch(name):
            # With its colon forgotten, the name runs on into the value.
            shown = re.sub(r"(?s)(?<=[\s=]).+", "…", name)
            raise InputError(f"{shown!r} is not a valid header name. Write 'Name: value'.")
        if not value.replace("\t", " ").isprintable():
            raise InputError(f"the value of header {name} holds a line break or control character.")
        reserved = transport == "grpc" and name.lower().startswith("grpc-")
        if name.lower() in _SET_BY_ENGINE[transport] or reserved:
            raise InputError(f"header {name} belongs to the transport. Leave it out.")
    return [(name.lower(), value.strip()) for name, value in headers]
