"""Compares two texts line by line, in O(n log n) time for any input."""

import bisect
import difflib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from ..diffs import LineDiff, TextDiff
from ..redaction import MASK, redact
from .diff_text import clip_text

MAX_DISPLAYED_LINES = 60
_MAX_HUNK_LINES = 20
_CONTEXT_LINES = 2
_LINE_WIDTH = 200
_MAX_DIFFLIB_LINES = 100
_MASKING_CONTEXT_LINES = 60
_MAX_MASKED_CHARACTERS = 5_000

type Hunk = tuple[range, range]
"""The indices of the removed lines, and of the lines that replace them."""


def diff_lines(before: str, after: str) -> TextDiff:
    old, new = (text.split("\n") if text else [] for text in (before, after))
    # A final newline is a change only if one of the texts lacks it.
    if all(text.endswith("\n") for text in (before, after) if text):
        old, new = old[:-1], new[:-1]
    hunks = list(_find_hunks(old, new))
    suffix = "\r" if all("\r\n" in text for text in (before, after) if text) else ""
    lines = list(itertools.islice(_format_hunks(old, new, hunks, suffix), MAX_DISPLAYED_LINES))
    return TextDiff(sum(len(removed) for removed, _ in hunks), sum(len(added) for _, added in hunks), lines)


def _find_hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    old_start = new_start = 0
    for old_stop, new_stop in [*_find_anchors(old, new), (len(old), len(new))]:
        if old_start < old_stop or new_start < new_stop:
            yield from _diff_gap(old, new, range(old_start, old_stop), range(new_start, new_stop))
        old_start, new_start = old_stop + 1, new_stop + 1


def _find_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the longest sequence of lines that are unique in both texts and keep their order."""
    old_counts, new_counts = Counter(old), Counter(new)
    indices = {line: i for i, line in enumerate(old) if old_counts[line] == 1 and new_counts.get(line) == 1}
    pairs = [(indices[line], index) for index, line in enumerate(new) if line in indices]
    tails: list[int] = []
    lengths = []
    for old_index, _ in pairs:
        lengths.append(length := bisect.bisect(tails, old_index))
        tails[length : length + 1] = [old_index]
    anchors: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(anchors) - 1:
            anchors.append(pair)
    return anchors[::-1]


def _diff_gap(old: Sequence[str], new: Sequence[str], removed: range, added: range) -> Iterator[Hunk]:
    for _ in range(2):  # The common prefix, then the common suffix.
        differences = (n for n, (a, b) in enumerate(zip(removed, added, strict=False)) if old[a] != new[b])
        length = next(differences, min(len(removed), len(added)))
        removed, added = removed[length:][::-1], added[length:][::-1]
    if removed and added and max(len(removed), len(added)) <= _MAX_DIFFLIB_LINES:
        matcher = difflib.SequenceMatcher(None, [old[i] for i in removed], [new[i] for i in added])
        yield from ((removed[a:b], added[c:d]) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal")
    elif removed or added:
        yield removed, added


def _format_hunks(
    old: Sequence[str], new: Sequence[str], hunks: Sequence[Hunk], suffix: str
) -> Iterator[LineDiff]:
    def format_lines(
        status: Literal["removed", "added", "unchanged"], indices: range, others: Sequence[str] = ()
    ) -> Iterator[LineDiff]:
        texts = _mask_lines(old if status == "removed" else new, indices)
        for index, text, other in zip(indices, texts, [*others, *[None] * len(texts)], strict=False):
            yield LineDiff(status, index + 1, clip_text(_clean_line(text, suffix), _LINE_WIDTH, other))

    displayed_stop = 0
    for number, (removed, added) in enumerate(hunks):
        next_start = hunks[number + 1][1].start if number + 1 < len(hunks) else len(new)
        start = max(displayed_stop, added.start - _CONTEXT_LINES)
        stop = min(next_start, added.stop + _CONTEXT_LINES)
        hunk_lines = _MAX_HUNK_LINES if removed and added else MAX_DISPLAYED_LINES
        old_rows, new_rows = removed[:hunk_lines], added[:hunk_lines]
        old_texts = [_clean_line(text, suffix) for text in _mask_lines(old, old_rows)]
        new_texts = [_clean_line(text, suffix) for text in _mask_lines(new, new_rows)]
        trailing = list(format_lines("unchanged", range(added.stop, stop)))
        lines = [
            *format_lines("unchanged", range(start, added.start)),
            *format_lines("removed", old_rows, new_texts),
            *format_lines("added", new_rows, old_texts),
            *trailing,
        ]
        lines[0].starts_hunk = bool(number) and start > displayed_stop
        if trailing and (old_rows, new_rows) != (removed, added):
            trailing[0].starts_hunk = True
        displayed_stop = stop
        yield from lines


def _clean_line(text: str, suffix: str) -> str:
    return text.removesuffix(suffix).replace("\t", "    ")


def _mask_lines(lines: Sequence[str], indices: range) -> list[str]:
    """Mask the lines at `indices`, in context: a private key or a table's column spans several lines."""
    if not indices:
        return []
    start, stop = max(1, indices.start - _MASKING_CONTEXT_LINES), indices.stop + _MASKING_CONTEXT_LINES
    context = "\n".join(line[:_MAX_MASKED_CHARACTERS] for line in [lines[0], *lines[start:stop]])
    unmasked = set(redact(context).split("\n"))
    texts = [lines[index][:_MAX_MASKED_CHARACTERS] for index in indices]
    return [
        masked if masked != text or text in unmasked else MASK
        for text, masked in zip(texts, map(redact, texts), strict=True)
    ]
