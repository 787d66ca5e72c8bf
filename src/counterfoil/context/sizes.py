"""How large a part of a view is. Sizes are in bytes of JSON, of which about four make a token."""

from typing import Any

import msgspec

from counterfoil.context.formats.base import Format
from counterfoil.values import strict

BYTES_PER_TOKEN = 4
IMAGE_SIZE = 1_500 * BYTES_PER_TOKEN  # providers scale an image down to about this, whatever its file's size

_encode = msgspec.json.Encoder().encode


def size_of(value: Any, format: Format) -> int:
    try:
        encoded = _encode(value)
    except UnicodeEncodeError:  # a fold must get past any event
        encoded = _encode(strict(value))
    return len(encoded) + (_for_images(value, format) if b"base64" in encoded else 0)


def _for_images(value: Any, format: Format) -> int:
    if image := format.image_in(value):
        return IMAGE_SIZE - len(image.base64)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(_for_images(child, format) for child in children)
