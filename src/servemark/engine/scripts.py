"""A request's blanks, in the form in which the engine reads them."""

from typing import Any

from servemark.core.blanks import Base64, Number, Piece, Pieces, Random, Script, Sized


def of_script(script: Script) -> dict[str, Any]:
    return {
        "headers": [(name, _pieces(value)) for name, value in script.headers],
        "messages": [_pieces(message) for message in script.messages],
    }


def _pieces(pieces: Pieces) -> list[dict[str, Any]]:
    return [{type(piece).__name__.lower(): _content(piece)} for piece in pieces]


def _content(piece: Piece) -> Any:
    match piece:
        case bytes():
            return piece
        case Sized(inner) | Base64(inner):
            return _pieces(inner)
        case Number(Random() as drawn):
            return vars(piece) | {"source": {"random": vars(drawn)}}
    return vars(piece)
