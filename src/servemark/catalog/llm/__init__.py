"""The protocols of language models. Nothing here imports a numerical library."""

from servemark.catalog.llm import rest, triton
from servemark.catalog.llm.protocol import Protocol
from servemark.core.errors import InputError, choose
from servemark.core.wire import Endpoint

PROTOCOLS: dict[str, Protocol] = {
    it.name: it
    for it in (rest.CHAT, rest.COMPLETIONS, rest.EMBEDDINGS, rest.OLLAMA_CHAT, triton.STREAM)
}


def spoken_at(endpoint: Endpoint, name: str) -> Protocol:
    protocol, path = (
        choose("protocol", name, PROTOCOLS),
        endpoint.path.partition("?")[0].rstrip("/"),
    )
    if endpoint.transport != (scheme := protocol.transport):
        raise InputError(f"{name} needs a URL that starts with {scheme}:// or {scheme}s://.")
    if protocol is rest.OLLAMA_CHAT and path.endswith("/api/generate"):
        return rest.OLLAMA_GENERATE
    routes = (
        it for it in (rest.CHAT, rest.COMPLETIONS, rest.EMBEDDINGS) if path.endswith(it.route)
    )
    if (named := next(routes, protocol)) is not protocol:
        raise InputError(
            f"{endpoint.url} is the route of {named.name}. Give that --protocol, or the root."
        )
    return protocol
