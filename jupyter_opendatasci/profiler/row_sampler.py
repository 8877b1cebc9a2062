"""Counts and samples the rows of a large text file in a single pass."""

import csv
import io
import re
from collections.abc import Iterable

import numpy as np

from ..errors import WorkspaceError

_MAX_ROW_BYTES = 12_000_000
_MAX_QUOTED_BYTES = 2_000_000
_TAIL_ROWS = 200
_QUOTE = ord('"')
_BIT_COUNTS = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class RowSampler:
    """Samples the first and last rows, evenly spaced rows, and rows that would change the read expression."""

    def __init__(self, path: str, head: str) -> None:
        self.byte_count = self.row_count = 0
        self.is_irregular = False
        """Whether blank lines or a stray quote make `row_count` an estimate."""
        self._path = path
        self._newline = b"\n" if "\n" in head or "\r" not in head else b"\r"
        self._separator = max(",;\t|", key=head.count)
        self._uses_quotes = _has_balanced_quotes(head, self._separator)
        self._partial_row = b""
        self._last_block = b"", np.zeros(0, int)
        self._sample: dict[int, bytes] = {}
        self._sample_bytes = self._non_ascii_count = self._stray_quote_count = 0
        self._padded_columns: set[int] = set()

    def add_block(self, block: bytes, byte_budget: float) -> None:
        """Scan `block`. `byte_budget` is the target size of the sample at the end of this block."""
        self.byte_count += len(block)
        block = self._partial_row + block
        codes = np.frombuffer(block, np.uint8)
        ends = self._find_row_ends(block, codes)
        size = ends[-1] + 1 if len(ends) else 0
        self._partial_row = block[size:]
        if not size:
            return
        first_row, self.row_count = self.row_count, self.row_count + len(ends)
        if first_row < 30:
            self._sample_rows(block, ends, first_row, range(len(ends)))
            self._sample_bytes = 0
            return
        # Blank lines at the end of the file are sampled with the tail, so only the previous block counts.
        self.is_irregular |= bool((np.diff(self._last_block[1][:-_TAIL_ROWS]) <= 2).any())
        if len(ends) < _TAIL_ROWS:
            self._sample_tail(first_row)
        self._last_block = block, ends
        indices = self._find_zero_padded_rows(codes[:size], ends)
        if self._non_ascii_count < 500 and not block.isascii():
            non_ascii = np.unique(ends.searchsorted(np.flatnonzero(codes[:size] > 127)))[:20].tolist()
            self._non_ascii_count += len(non_ascii)
            indices += non_ascii
        if self._separator == "\t" and self._stray_quote_count < 20 and _QUOTE in block:
            unclosed = _find_unclosed_quote_rows(block, codes, ends)
            self._stray_quote_count += len(unclosed)
            indices += unclosed
        if (remaining := byte_budget - self._sample_bytes) > 0:
            indices += range(0, len(ends), max(1, int(size / remaining)))
        self._sample_rows(block, ends, first_row, indices)

    def skip_to_tail(self, tail: bytes) -> None:
        """Skip the middle of the file and sample only `tail`, its last bytes."""
        lines = tail.splitlines(keepends=True)[1:][-_TAIL_ROWS:]
        self._last_block, self._partial_row = (b"", np.zeros(0, int)), b""
        # Without the preceding bytes, the start of a multi-line cell cannot be determined.
        if not any(line.count(_QUOTE) % 2 for line in lines):
            self._sample.update(enumerate(lines, self.row_count))

    def finish(self) -> list[bytes]:
        self.is_irregular |= bool((np.diff(self._last_block[1][:-_TAIL_ROWS]) <= 2).any())
        self._sample_tail(self.row_count)
        if self._partial_row:
            self._sample[self.row_count] = self._partial_row
            self.row_count += 1
        return [row for _, row in sorted(self._sample.items())]

    def _find_row_ends(self, block: bytes, codes: np.ndarray) -> np.ndarray:
        ends = np.flatnonzero(codes == ord(self._newline))
        if not len(ends) and len(block) > _MAX_ROW_BYTES:
            raise WorkspaceError(f"{self._path} has a line of over 12 MB. Export it with one row a line.")
        if self._uses_quotes and len(self._partial_row) > _MAX_QUOTED_BYTES:
            self._uses_quotes, self.is_irregular = False, True
        if self._uses_quotes and _QUOTE in block:
            unquoted = ends[_count_before(codes == _QUOTE, ends) % 2 == 0]
            if len(unquoted) == len(ends) or not self._has_uniform_tabs(codes, ends):
                return np.asarray(unquoted)
        return ends

    def _has_uniform_tabs(self, codes: np.ndarray, ends: np.ndarray) -> bool:
        """Return whether all lines have the same number of tabs, which rules out multi-line cells."""
        if self._separator != "\t" or len(ends) < 3:
            return False
        tabs = _count_matches_per_row(codes == ord("\t"), ends)
        return bool(0 < tabs.min() == tabs.max())

    def _sample_rows(self, block: bytes, ends: np.ndarray, first_row: int, indices: Iterable[int]) -> None:
        for index in indices:
            start = ends[index - 1] + 1 if index else 0
            row = self._sample[first_row + index] = block[start : ends[index] + 1]
            self._sample_bytes += len(row)

    def _sample_tail(self, next_row: int) -> None:
        block, ends = self._last_block
        # Otherwise every row would be sampled when rows are so long that few fit in a block.
        count = min(len(ends), _TAIL_ROWS) if len(ends) >= _TAIL_ROWS or next_row == self.row_count else 0
        self._sample_rows(block, ends, next_row - len(ends), range(len(ends) - count, len(ends)))

    def _find_zero_padded_rows(self, codes: np.ndarray, ends: np.ndarray) -> list[int]:
        """Return one row index for each column whose first zero-padded cell, such as 0123, is in `codes`."""
        is_separator = codes == ord(self._separator)
        # Whole blocks are compared in place, because this runs over every byte of the file.
        mask = codes[:-2] <= _QUOTE  # After a line end, a space or a quote.
        mask |= is_separator[:-2]
        mask &= codes[1:-1] == ord("0")
        mask &= codes[2:] >= ord("0")
        starts = np.flatnonzero(mask) + 1
        starts = starts[codes[starts + 1] <= ord("9")]
        if re.match(rb"0\d", codes[:2].tobytes()):
            starts = np.append(0, starts)
        if not len(starts):
            return []
        rows = ends.searchsorted(starts)
        counts = _count_before(is_separator, np.stack([np.where(rows > 0, ends[rows - 1], 0), starts]))
        columns = counts[1] - counts[0]
        new_columns = set(np.flatnonzero(np.bincount(columns)).tolist()) - self._padded_columns
        self._padded_columns |= new_columns
        return sorted({int(rows[np.argmax(columns == column)]) for column in new_columns})


def _find_unclosed_quote_rows(block: bytes, codes: np.ndarray, ends: np.ndarray) -> list[int]:
    """Return up to 100 indices of rows in which a cell starts with an unclosed quote."""
    unbalanced = np.flatnonzero(_count_matches_per_row(codes == _QUOTE, ends) % 2)[:100].tolist()
    starts = np.append(0, ends + 1)
    return [n for n in unbalanced if re.search(rb'(?:^|\t)"', block[starts[n] : ends[n]])]


def _count_matches_per_row(mask: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.diff(_count_before(mask, ends), prepend=0)


def _count_before(mask: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Count the true values of `mask` before each of `positions`. Bit packing makes 1 GB take seconds."""
    packed = np.packbits(mask, bitorder="little")
    totals = _BIT_COUNTS.take(packed).cumsum(dtype=np.int32)
    return np.asarray(totals[positions >> 3] - _BIT_COUNTS.take(packed[positions >> 3] >> (positions & 7)))


def _has_balanced_quotes(head: str, separator: str) -> bool:
    """Return False if an unpaired quote in `head` is a literal character, as in 5" pipe or in JSON."""
    lines = list(io.StringIO(head, newline=""))[:-1]
    if head.lstrip()[:1] in "{[" or '\\"' in head:
        return False
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    rows = csv.reader(lines, delimiter=separator)
    return sum(1 for _ in rows) < len(lines) or not any(line.count('"') % 2 for line in lines)
