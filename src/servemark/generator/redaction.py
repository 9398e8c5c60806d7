"""Makes a server's words safe to show and to store."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from servemark.core.wire import Endpoint, Request

MESSAGE_CHARACTERS = 300
_OURS = ("content-type", "inference-header-content-length")


def secrets_of(endpoints: Iterable[Endpoint], requests: Iterable[Request]) -> list[str]:
    """What a server might echo of the user's headers and query; the longest first."""
    values = {value for r in requests for name, value in r.headers if name not in _OURS}
    for endpoint in endpoints:
        values.update(value for _, value in endpoint.headers)
        query = endpoint.path.partition("?")[2]
        values.update(re.findall(r"=([^&]{4,})", f"{query}&{unquote(query)}"))
    # "Bearer abc" and "session=abc" may come back as "abc".
    words = {word for value in values for word in re.split(r"[\s=;,]+", value) if len(word) > 3}
    return sorted({value.strip() for value in values} - {""} | words, key=len, reverse=True)


def printable(text: str, secrets: Iterable[str] = ()) -> str:
    """A server's words as one short line, free of secrets and of terminal control codes."""
    for secret in secrets:
        # A one-digit value must not blank every such digit in the message.
        pattern = re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[hidden]", text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= MESSAGE_CHARACTERS else text[: MESSAGE_CHARACTERS - 1] + "…"
