"""Extracts the prose of a Markdown answer, where numbers are claims."""

import itertools
import re

_FENCE_PATTERN = re.compile(r"[ \t>]*(`{3,}|~{3,})")
_NON_CLAIM_PATTERN = re.compile(
    r"^[ \t>]{0,20}(?:#{1,6} +(?:\d+(?:\.\d+)+\.? |\d+[.):] )|\d{1,3}[.)] )"
    r"|\b(?:https?|ftp|file|s3)://\S+|\]\([^)\s]{0,500}\)|\[\^?\d{1,2}\]|&#\d+;"
    r"|(?<![\w.])\d+(?:\.\d+){2,}(?<!\.\d{4})(?::\d+)?"  # An IP address or a version number.
    r"|(?<![\w./-])[\w./-]{1,200}\.(?:csv|tsv|xlsx?|parquet|jsonl?|png|jpg|svg|pdf|txt|py|ipynb)\b"
    r"|\b[A-Za-z]{1,20}-\d+\b(?![.,]\d|%)|\b\d\d?:\d\d(?::\d\d)?\b",
    re.MULTILINE,
)
_INLINE_CODE_PATTERN = re.compile(r"`([^`\n]{1,500})`")
_QUOTED_RESULT_PATTERN = re.compile(r"(?:[\w² -]{1,40} ?[=:≈] )?[-−$€£]{0,2}[\d.,e-]+ ?\w{0,2}%?")
_UNESCAPES = {r"\%": "%", "{,}": ",", r"\times": "×", r"\approx": "≈", r"\$": "$", "&lt;": "<", "&gt;": ">"}
_ITEM_PATTERN = re.compile(r"( *)(?:[-*+]|\d{1,3}[.)]) |\|")


def extract_prose(answer: str) -> str:
    """Return `answer` without code blocks and emphasis, and with list numbering and URLs masked."""
    lines, fence = [], ""
    ranks = itertools.count(1)
    for line in answer.splitlines():
        marker = _FENCE_PATTERN.match(line)
        if marker and (not fence or marker[1].startswith(fence)):
            fence = "" if fence else marker[1]
        elif not fence:
            line = re.sub(r"\*\*|__|(?<!\S)[*_](?=\S)|(?<=\S)[*_](?![\w ]?\d|\w)", "", line)
            if not line.startswith("|"):
                ranks = itertools.count(1)
            elif (rank := re.match(r"\| *(\d+)\.? *\|", line)) and rank[1] == str(next(ranks)):
                line = line[rank.end() :]
            lines.append(line)
    text = _INLINE_CODE_PATTERN.sub(
        lambda code: code[1] if _QUOTED_RESULT_PATTERN.fullmatch(code[1]) else _mask_numbers(code[1]),
        "\n".join(lines),
    )
    for escaped, replacement in _UNESCAPES.items():
        text = text.replace(escaped, replacement)
    return _NON_CLAIM_PATTERN.sub(lambda match: f" {_mask_numbers(match[0])} ", text)


def _mask_numbers(text: str) -> str:
    """Prefix the numbers in `text` with an underscore, so they are not claims but can still label a row."""
    return re.sub(r"(?<!\d)(?=\d)", "_", text)


def get_list_lengths(answer: str) -> frozenset[int]:
    """Return the lengths of the lists and tables in `answer`."""
    counts = set()
    items = (_ITEM_PATTERN.match(line) for line in answer.splitlines() if line.strip())
    for is_item, run in itertools.groupby(items, key=bool):
        if is_item:
            indents = [item[1] for item in run if item]
            counts |= {indents.count(""), max(0, indents.count(None) - 2)}
    return frozenset(counts - {0})
