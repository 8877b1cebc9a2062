"""Decodes a text file, or a sample of its lines if it is large."""

import gzip
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, cast

import chardet

from ..errors import WorkspaceError
from .row_sampler import RowSampler

MAX_FULL_READ_BYTES = 12_000_000
_MAX_FULL_READ_LINES = 500_000
MAX_SCAN_BYTES = 1_500_000_000
_BLOCK_BYTES = 1 << 18
_DECODING_SLOWDOWN = 8  # The approximate slowdown of a scan that must decompress or transcode.
_SAMPLE_BYTES = 1_000_000
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 "
    "cp1256 cp874 cp932 euc-jp gb18030 big5 cp949"
)
_NON_ASCII_PATTERN = re.compile(rb"[\x80-\xff][\x40-\xff]{0,200}")


@dataclass(frozen=True)
class TextSample:
    text: str
    encoding: str
    is_compressed: bool
    warnings: list[str]
    has_invalid_bytes: bool
    description: str = ""
    """Describes the sample, or is "" if `text` is the whole file."""
    line_count: int = 1
    omitted_line_count: int = 0
    is_estimated: bool = False

    def build_read_options(self, path: str) -> dict[str, object]:
        """Return the pandas options that decompress and decode the file at `path`."""
        options: dict[str, object] = {}
        if self.is_compressed != path.lower().endswith(".gz"):
            options["compression"] = "gzip" if self.is_compressed else None
        if self.encoding != "utf-8":
            options["encoding"] = self.encoding
        if self.has_invalid_bytes:
            options["encoding_errors"] = "replace"
        return options

    def create_buffer(self) -> io.BytesIO | None:
        if not self.description:
            return None
        data = self.text.encode(self.encoding, "replace")
        return io.BytesIO(gzip.compress(data, 0) if self.is_compressed else data)


def sample_text(path: str, *, max_full_read_bytes: int | None = None) -> TextSample:
    with open(path, "rb") as file:
        is_compressed = file.peek(2)[:2] == b"\x1f\x8b"
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_compressed else file
        limit = max_full_read_bytes or MAX_FULL_READ_BYTES
        data = stream.read(limit + 1)
        encoding = _detect_encoding(path, data)
        if len(data) <= limit and (max_full_read_bytes or data.count(b"\n") <= _MAX_FULL_READ_LINES):
            return _decode_sample(data, encoding, is_compressed)
        stream.seek(0)
        is_wide = encoding.startswith(("utf-16", "utf-32"))
        is_seekable = not (is_compressed or is_wide)
        sampler = RowSampler(path, data[:_BLOCK_BYTES].decode(encoding, "replace"))
        size = os.fstat(file.fileno()).st_size
        scan_limit = MAX_SCAN_BYTES // (1 if is_seekable else _DECODING_SLOWDOWN)
        fraction, scope = 1.0, "all through the file"
        blocks = _read_blocks(stream, encoding if is_wide else None)
        for block in blocks:
            sampler.add_block(block, _SAMPLE_BYTES * max(file.tell() / size, sampler.byte_count / scan_limit))
            if sampler.byte_count > scan_limit and file.tell() < size:
                fraction, scope = file.tell() / size, "the first part of the file"
                if is_seekable:
                    file.seek(-_BLOCK_BYTES, os.SEEK_END)
                sampler.skip_to_tail(file.read() if is_seekable else b"")
                break
    rows = sampler.finish()
    data = b"".join(rows).decode().encode(encoding) if is_wide else b"".join(rows)
    return replace(
        _decode_sample(data, encoding if is_wide else _detect_encoding(path, data), is_compressed),
        description=f"{len(rows):,} rows from {scope}",
        line_count=len(rows),
        omitted_line_count=max(0, round(sampler.row_count / fraction) - len(rows)),
        is_estimated=fraction < 1 or sampler.is_irregular,
    )


def _detect_encoding(path: str, data: bytes) -> str:
    # Only non-ASCII words are passed, because digits and delimiters do not distinguish code pages.
    matches = () if data.isascii() or data[:200].count(0) > 2 else _NON_ASCII_PATTERN.finditer(data)
    words = [
        re.split(rb"[^A-Za-z]", data[max(0, word.start() - 20) : word.start()])[-1] + word[0]
        for word in itertools.islice(matches, 2000)
    ]
    excerpt = b" ".join(words) or data[:20_000].replace(b"\x1b", b"")
    if data[:200].count(0) <= 2:
        excerpt = excerpt.replace(b"\0", b"")
    guess = chardet.detect(excerpt, include_encodings=_ENCODINGS.split(), compat_names=False)
    if guess["encoding"] is None or _is_binary(data[:20_000].decode(guess["encoding"], "replace")):
        raise WorkspaceError(f"{path} is not text. Save it as CSV, Excel, Parquet or JSON.")
    # A single £ or è fits many code pages equally, and cp1252 is the most common of them.
    threshold = 0.04 if guess["encoding"].startswith("cp125") else 0.015
    name = guess["encoding"] if guess["confidence"] >= threshold else "cp1252"
    return "utf-8" if name == "ascii" else name


def _is_binary(text: str) -> bool:
    return len(re.findall(r"[\x01-\x08\x0e-\x19]", text)) > len(text) / 50


def _decode_sample(data: bytes, encoding: str, is_compressed: bool) -> TextSample:
    text = data.decode(encoding, "replace")
    warnings = []
    has_invalid_bytes = "\ufffd" in text and len(text) != len(data.decode(encoding, "ignore"))
    if has_invalid_bytes:
        warnings.append(f"Some bytes are not valid {encoding}. They are read as \ufffd.")
    if "\0" in text:
        warnings.append("The file has NUL characters. In a CSV, pandas ends a cell at one.")
    if not encoding.startswith("utf") and not text.isascii():
        start = next(index for index, character in enumerate(text) if not character.isascii())
        warnings.append(
            f"The file is not UTF-8. It seems to be {encoding}; if letters look wrong, change `encoding`.\n"
            f"It gives {text[max(0, start - 10) : start + 15]!r}."
        )
    return TextSample(text, encoding, is_compressed, warnings, has_invalid_bytes)


def _read_blocks(stream: BinaryIO, wide_encoding: str | None) -> Iterator[bytes]:
    if wide_encoding is None:
        yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")
    else:
        text = io.TextIOWrapper(stream, wide_encoding, "replace", newline="")
        while block := text.read(_BLOCK_BYTES):
            yield block.encode()
        text.detach()
