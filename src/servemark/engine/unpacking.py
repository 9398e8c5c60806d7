"""Compressed replies are unpacked here, after the run, so that the time for it is in no figure."""

import zlib

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def unpacked(coding: str, body: bytes, most: int) -> bytes:
    """Up to `most` bytes. Raises ValueError, with words for the user, if it cannot be done."""
    if coding == "plain" or not body:
        return body
    if coding != "deflated":
        raise ValueError("the reply is compressed with neither gzip nor deflate. Accept only those")
    plain = b""
    try:
        # A gzip body may be several, one after another.
        while body and len(plain) < most:
            member = zlib.decompressobj(_GZIP_OR_ZLIB)
            plain += member.decompress(body, most - len(plain))
            if not member.eof and len(plain) < most:
                raise zlib.error("it is cut short")
            body = member.unused_data
    except zlib.error as error:
        raise ValueError(f"the reply cannot be decompressed: {error}") from None
    return plain
