"""Secrets that follow their name: in config files, source code, markup, flags and log lines.

Every repetition in these patterns is bounded or is consumed by the scan, so the time is linear in the text.
"""

import re
from collections.abc import Iterator

from .names import (
    MAX_NAME_LENGTH,
    NAME_KEYWORDS,
    NameClass,
    classify_name,
    contains_random_token,
    is_secret_value,
    is_type_name,
    is_words,
)
from .spans import Span

_NAME_END = re.compile(rf"(?:{NAME_KEYWORDS})[\w-]*+", re.I)
_REVERSED_NAME = re.compile(r"[\w.-]*")
_STRING = re.compile(
    r"""(?:SecretStr\()?[bru]{0,2}(?:(?P<triple>'{3}|"{3})(?P<long>(?s:.){0,4000}?)(?P=triple)"""
    r"""|(?P<quote>\\?['"])(?P<short>(?:(?!(?P=quote))(?:\\.|[^\\\n])){0,4000}+)(?P=quote))"""
)
_ASSIGNMENT = re.compile(
    r"""(?P<closing>\\?['"]\]?|\*\*|`)?[ \t]{0,40}+"""
    r"(?:: ?[A-Za-z][\w.\[\]| ]{0,60}? =(?= )|(?P<comparison>[=!]=)|=>|:=|<-|[=:])[ \t]{0,40}+"
)
# The name is itself a value: Kubernetes' `name:` and `value:`, Hadoop's properties, .NET's settings.
_SEPARATE_VALUE = re.compile(r"""['"]?,?\s{1,40}['"]?[Vv]alue['"]? ?[:=] ?""")
_ELEMENT = re.compile(
    r"(?:</(?:name|key)>\s{0,40}<(?:value|string)| [^<>\n]{0,200}+)?>\s{0,40}+"
    r"(?:<!\[CDATA\[(?P<data>.{1,500}?)\]\]>|(?P<text>[^<>\n]{1,4000}+)(?=\s{0,40}</))"
)
_NEXT_ARGUMENT = re.compile(r"""['"], ?""")
_SETTER = re.compile(r"""(?:getenv|environ\.get|setdefault|putenv|setenv|\.set|option|config)\(['"]$""")
_SPACES = re.compile(r"[ \t]{1,200}+")
_PROSE = re.compile(r"""(?: for \S{1,40})? (?:is|was):? ['"`]?([^\s'"`]{6,200}?)['"`]?[.,]?(?:\s|$)""")
_BLOCK_SCALAR = re.compile(r"[|>][+-]?\n([ \t]{1,40}+)([^\n]++(?:\n\1[^\n]++)*+)")
_COLLECTION = re.compile(r"""\[\[?|\{(?!\s{0,40}['"](?:type|title|description|name)['"])""")
_ITEM_PREFIX = re.compile(r"""(?:[\s,]|(?:\d++|'[^'\n]{0,100}+'|"[^"\n]{0,100}+"):|None|null|nan)*+""")
_LINE_PREFIX = re.compile(r"(?:^|\n)[ \t]*(?:[-#;>] ?|export |set |\d+ +)?$")
_LINE_VALUE = re.compile(r"(?:(?! +[#;]| \w+=)[^\n\r]){1,4000}+")
_INLINE_VALUE = re.compile(r"""[^\s'"`;&<\\]{1,4000}+""")
_CONNECTION_STRING_VALUE = re.compile(r"""[^\n'";]{1,200}+(?=;)""")
_SERIES_VALUE = re.compile(r" {2,200}+(?=.{0,200}?[^\W\d])(.{1,4000}+)")
_EXPRESSION = re.compile(
    r"[A-Za-z_][\w.]*+(?:\((?:$|[\w.]*+[)(\['\",=])|\[(?:$|['\"]|\w+\]))|[{(\[]|f['\"]"
    r"|(?:self|args|os|settings|config|cfg|conf|env|row|df)\.\w"
)
_PROSE_STARTS = re.compile(
    "a|an|the|is|are|was|must|should|cannot|can|not|no|required|optional|missing|invalid|incorrect|wrong"
    "|expired|field|please|enter|see|function|class|module|if|await|lambda",
    re.I,
)
_COLUMN_MAPPING = re.compile(
    r"(?:\b(?:columns|mapper|dtypes?|\w{0,30}(?:renames?|map|mapping|names|labels|aliases)) ?= ?(?:\{|dict\()"
    r"|\.(?:rename\w{0,10}|agg|aggregate|astype)\(\s{0,40}+(?!columns|mapper|dtype)\{?)[^{}()]*+",
    re.I,
)
_AGGREGATIONS = frozenset({"count", "nunique", "first", "last", "size", "min", "max", "sum", "mean"})


def find_assigned_secrets(text: str, *, quoted_only: bool = False) -> Iterator[Span]:
    """Yield the spans of values that a secret's name labels.

    With `quoted_only`, yield only string literals: in Python code, any other value is an expression.
    """
    mappings = (match.span() for match in _COLUMN_MAPPING.finditer(text))
    mapping, position, examined_end = (0, 0), 0, 0
    while match := _NAME_END.search(text, position):
        position = name_end = match.end()
        before = text[max(0, name_end - 2 * MAX_NAME_LENGTH) : name_end]
        length = _REVERSED_NAME.match(before[::-1]).end()  # type: ignore[union-attr]
        name, prefix = before[-length:], before[:-length]
        # Within an already examined value, only a `CERTAIN` name justifies scanning the text again.
        if classify_name(name) < (NameClass.CERTAIN if name_end <= examined_end else NameClass.WEAK):
            continue
        for start, end in _find_values(text, name, prefix, name_end, quoted_only):
            examined_end, value = max(examined_end, end), text[start:end]
            if not is_secret_value(name, value) or _is_name(name, value):
                continue
            while mapping[1] <= start:
                mapping = next(mappings, (len(text), len(text) + 1))
            if not (mapping[0] <= start and _is_column_label(value)):
                position = max(position, end)
                yield start, end


def _is_name(name: str, value: str) -> bool:
    """Return whether `value` names a variable or a column, as in `password=db_password`."""
    if value in _AGGREGATIONS or value.lower().rstrip(")") == name.lower().lstrip("-").rpartition(".")[2]:
        return True
    is_identifier = is_words(value) and ("_" in value or "." in value or value in ("pw", "pwd"))
    return is_identifier and classify_name(value) >= NameClass.AMBIGUOUS


def _is_column_label(value: str) -> bool:
    return (value.isidentifier() or is_words(value)) and not contains_random_token(value)


def _find_values(text: str, name: str, prefix: str, name_end: int, quoted_only: bool) -> Iterator[Span]:
    """Yield the values that the syntax after `name` assigns to it. `prefix` is the text before the name."""
    if separator := _SEPARATE_VALUE.match(text, name_end):
        yield from _find_scalar(text, separator.end(), None if quoted_only else _LINE_VALUE)
    elif prefix.endswith(("<", ">", ":")) and (element := _ELEMENT.match(text, name_end)):
        yield element.span("data" if element["data"] else "text")
    elif assignment := _ASSIGNMENT.match(text, name_end):
        yield from _find_assigned_values(text, name, prefix, assignment, quoted_only)
    elif separator := _NEXT_ARGUMENT.match(text, name_end):
        if name.startswith("--") or _SETTER.search(prefix[-20:]):
            spans = _find_scalar(text, separator.end(), None)
            yield from (span for span in spans if not text.startswith("-", span[0]))
    elif quoted_only:
        return
    elif name.startswith("--") or prefix.endswith(("ENV ", "setenv ", "setx ")):
        if (spaces := _SPACES.match(text, name_end)) and not text.startswith("-", spaces.end()):
            yield from _find_scalar(text, spaces.end(), _INLINE_VALUE)
    elif (prose := _PROSE.match(text, name_end)) and not is_words(prose[1]):
        yield prose.span(1)
    elif prefix[-1:] in ("", "\n") and (row := _SERIES_VALUE.match(text, name_end)):
        is_header = not prefix and " " in row[1]
        if not is_header:
            yield row.span(1)


def _find_assigned_values(
    text: str, name: str, prefix: str, assignment: re.Match[str], quoted_only: bool
) -> Iterator[Span]:
    start = assignment.end()
    if prefix.endswith(("'", '"')) and not assignment["closing"] and text.startswith(prefix[-1], start):
        return  # The quote closes a prompt, as in `input("Password: ")`.
    if assignment["comparison"]:
        yield from (span for span in _find_scalar(text, start, None) if not is_words(text[slice(*span)]))
    elif collection := _COLLECTION.match(text, start):
        yield from _find_items(text, collection.end())
    elif quoted_only or assignment["closing"] in ("']", '"]'):
        yield from _find_scalar(text, start, None)
    elif block := _BLOCK_SCALAR.match(text, start):
        yield block.span(2)
    elif _LINE_PREFIX.search(prefix) and not name.startswith("-"):
        # A shell assignment ends at a space, since a command may follow it.
        is_shell = assignment[0] == "=" and name.isupper()
        yield from _find_scalar(text, start, _INLINE_VALUE if is_shell else _LINE_VALUE)
    elif prefix.endswith(";") and (value := _CONNECTION_STRING_VALUE.match(text, start)):
        yield value.span()
    else:
        is_setting = assignment[0] == "=" and not prefix.endswith(("(", ", "))
        for span in _find_scalar(text, start, _INLINE_VALUE):
            is_quoted = span[0] > start
            if is_quoted or is_setting or name.isupper() or not _is_variable(text, span, assignment[0]):
                yield span


def _is_variable(text: str, span: Span, separator: str) -> bool:
    """Return whether an unquoted value in the middle of a line is an identifier or starts a sentence."""
    if not is_words(text[slice(*span)]):
        return False
    next_character = text[span[1] : span[1] + 1]
    return "=" in separator or separator[0] in "'\"" or next_character not in ("", "\n", "}", ",")


def _find_scalar(text: str, start: int, unquoted: re.Pattern[str] | None) -> Iterator[Span]:
    """Yield the string literal at `start`, or else the value that `unquoted` matches, unless it is code."""
    if string := _STRING.match(text, start):
        yield _get_content_span(string)
    elif unquoted and (match := unquoted.match(text, start)):
        value = match[0].rstrip().rstrip(",")
        if unquoted is _INLINE_VALUE:
            value = value.rstrip(")]}") if "{" not in value and "[" not in value else value
        first_word = value.partition(" ")[0].rstrip(",.")
        is_prose = _PROSE_STARTS.fullmatch(first_word) and value != "a"
        if not (is_prose or is_type_name(first_word) or _EXPRESSION.match(match[0])):
            yield start, start + len(value)


def _find_items(text: str, position: int) -> Iterator[Span]:
    """Yield the strings of a list, or of a dict by row label, as `DataFrame.to_dict` returns them."""
    while (gap := _ITEM_PREFIX.match(text, position)) and (string := _STRING.match(text, gap.end())):
        yield _get_content_span(string)
        position = string.end()


def _get_content_span(string: re.Match[str]) -> Span:
    return string.span("long" if string["triple"] else "short")
