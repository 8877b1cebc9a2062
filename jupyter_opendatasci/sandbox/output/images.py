"""Validates the structure of an image from the guest, without decoding pixels in the user's kernel."""

import base64
import struct
import zlib

from ...messages import Image
from ..protocol import MAX_IMAGE_SIDE

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)


def validate_image(data: bytes, figure_digest: str = "") -> Image | None:
    """Return `data` as an `Image` if it is a complete PNG or JPEG within `MAX_IMAGE_SIDE`, or else None."""
    is_png = data.startswith(_PNG_SIGNATURE)
    try:
        size = _read_png_size(data) if is_png else _read_jpeg_size(data)
    except struct.error:
        return None
    if size is None or not 0 < min(size) <= max(size) <= MAX_IMAGE_SIDE:
        return None
    return Image("image/png" if is_png else "image/jpeg", base64.b64encode(data).decode(), figure_digest)


def _read_png_size(data: bytes) -> tuple[int, ...] | None:
    position, chunk_types = len(_PNG_SIGNATURE), []
    while position < len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        if struct.unpack_from(">I", data, end)[0] != zlib.crc32(data[position + 4 : end]):
            return None
        chunk_types.append(chunk_type)
        position = end + 4
    is_complete = chunk_types[:1] == [b"IHDR"] and b"IDAT" in chunk_types and chunk_types[-1] == b"IEND"
    return struct.unpack_from(">II", data, 16) if is_complete else None


def _read_jpeg_size(data: bytes) -> tuple[int, ...] | None:
    if not data.startswith(b"\xff\xd8") or not data.endswith(b"\xff\xd9"):
        return None
    position = 2
    while True:
        start, marker, length = struct.unpack_from(">BBH", data, position)
        if start != 0xFF:
            return None
        if marker in _JPEG_FRAME_MARKERS:
            return struct.unpack_from(">HH", data, position + 5)
        position += 2 + length
