"""Where requests go and what they hold, as bytes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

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


@dataclass(frozen=True)
class Request:
    body: bytes
    headers: Headers = ()
    group: int = 0
    """Requests of one group share a latency histogram."""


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
    method: str = "POST"
    headers: Headers = ()
    """The user's own. Their values are secrets, and never stored."""
    tls: Tls | None = None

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
        return replace(self, path=prefix.rstrip("/") + path + mark + query)


def parse_url(url: str, tls: Tls | None = None) -> Endpoint:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError as error:
        raise InputError(f"the URL is not valid: {error}.") from None
    if "@" in parts.netloc:
        raise InputError("the URL holds a password. Send it with --header 'Authorization: ...'.")
    if parts.scheme not in _SCHEMES or not host:
        raise InputError(
            f"{url.partition('?')[0]!r} is not a URL. Start it with http://, https://, grpc:// "
            "or grpcs://, as in http://127.0.0.1:8000/predict."
        )
    transport, secure = _SCHEMES[parts.scheme]
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Endpoint(
        transport,
        host,
        port if port is not None else 443 if secure else 80,
        quote(path, safe="%/?:@!$&'()*+,;=[]"),
        tls=(tls or Tls()) if secure else None,
    )
