"""Reduces what IPython would display to text, HTML and one image of bounded size."""

import base64
import io
import logging
import re
from collections.abc import Mapping
from html import unescape
from typing import Any, Literal

from ..protocol import MAX_HTML_LENGTH, MAX_IMAGE_BYTES, MAX_IMAGE_SIDE, DisplayMessage, truncate_text

_logger = logging.getLogger(__name__)
MIME_TYPES = ["text/plain", "text/html", "text/markdown", "text/latex", "image/png", "image/jpeg"]
FIGURE_DIGEST_MIME_TYPE = "application/x-opendatasci-drawn"
_DEFAULT_REPR_PATTERN = re.compile(r"<[\w.]+( object| at 0x[0-9a-f]+)+>")


def build_display_message(kind: Literal["display", "result"], data: Mapping[str, Any]) -> DisplayMessage:
    text = str(data.get("text/plain", ""))
    html = data.get("text/html")
    # Without its script, an interactive chart would render as an empty element.
    is_usable = isinstance(html, str) and len(html) <= MAX_HTML_LENGTH and "<script" not in html
    if not text or _DEFAULT_REPR_PATTERN.fullmatch(text):
        html_text = _extract_html_text(str(html)) if is_usable else ""
        text = str(data.get("text/markdown") or data.get("text/latex") or html_text or text)
    image = data.get("image/png") or data.get("image/jpeg")
    return DisplayMessage(
        kind,
        truncate_text(text),
        str(html).encode(errors="replace").decode() if is_usable else "",
        _downscale_image(image) if image else b"",
        str(data.get(FIGURE_DIGEST_MIME_TYPE, ""))[:32],
    )


def _extract_html_text(html: str) -> str:
    """Return the text of `html`, one line per row or paragraph, since the model reads only text."""
    normalized = " ".join(re.sub(r"<style.*?</style>", "", html, flags=re.DOTALL).split())
    rows = (re.sub(r"<[^<>]*>", " ", row) for row in re.split(r"</(?:tr|p|li|h\d)>|<br ?/?>", normalized))
    return "\n".join(line for row in rows if (line := " ".join(unescape(row).split())))


def _downscale_image(image: bytes | str) -> bytes:
    try:
        data = base64.b64decode(image) if isinstance(image, str) else bytes(image)
    except ValueError:
        return b""
    try:
        from PIL import Image

        decoded = Image.open(io.BytesIO(data))
        if max(decoded.size) <= MAX_IMAGE_SIDE and len(data) <= MAX_IMAGE_BYTES:
            return data
        decoded.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        decoded.convert("RGBA").save(buffer := io.BytesIO(), "PNG")
        if buffer.tell() > MAX_IMAGE_BYTES:
            decoded.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=85)
        data = buffer.getvalue()
    except Exception as error:  # Pillow is missing or `data` is not an image. The host validates it.
        _logger.debug("An image was not downscaled: %s", type(error).__name__)
    return data if len(data) <= MAX_IMAGE_BYTES else b""
