"""Turns JPEG and PNG files into pixels."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from servemark.codec import BadInputError

MAX_PIXELS = 80_000_000
"""More than a camera's, and under the size at which Pillow begins to warn."""
_BROKEN = (OSError, ValueError, SyntaxError)


def open_image(content: bytes) -> Image.Image:
    """Reads the header only, so a decompression bomb is refused before it is unpacked."""
    too_large = BadInputError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG"))
    except Image.DecompressionBombError:
        raise too_large from None
    except _BROKEN:
        raise BadInputError("the image is not a JPEG or PNG file") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def decode(content: bytes, height: int, width: int, channels: int = 3) -> NDArray[np.uint8]:
    """The largest centred part of the right proportions, resized: [height, width, channels]."""
    image = open_image(content)
    try:
        if image.mode == "I;16":  # Pillow's own conversion would clip these to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB" if channels == 3 else "L")
    except _BROKEN as error:
        raise BadInputError(f"the image is damaged: {error}") from None
    wide = max(1, min(image.width, image.height * width // height))
    high = max(1, min(image.height, image.width * height // width))
    left, top = (image.width - wide) // 2, (image.height - high) // 2
    image = image.crop((left, top, left + wide, top + high))
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    return pixels.reshape(height, width, channels)


def to_tensor(files: NDArray[Any], side: int) -> NDArray[np.float32]:
    """RGB from 0 to 1, as [n, 3, side, side]."""
    pixels = np.stack([decode(content, side, side) for content in files])
    tensor = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    tensor /= 255
    return tensor
