"""Parses and formats an answer that applies only some of a question's changes.

The recorded form is `Apply only df, file:out.csv`. A typed answer may omit `only` and `file:`, use `except`,
and refer to the Nth change as `#N`.
"""

import re
import shlex
from collections.abc import Collection, Sequence

from .errors import ConfigError
from .formatting import format_list
from .messages import Change, Question

_RECORDED_PREFIX = "Apply only "
_ANSWER_PATTERN = re.compile(r"apply\s+(?:(only|except)\s+)?(.+)", re.I | re.S)
_NUMBER_PATTERN = re.compile(r"#([1-9][0-9]{0,8})")


def get_item_key(change: Change) -> str:
    return f"file:{change.name}" if change.target == "file" else change.name


def parse_selection(question: Question, text: str) -> str | None:
    """Return the recorded form of the selection in `text`, or None if `text` is not a selection."""
    if not (match := _ANSWER_PATTERN.fullmatch(text.strip())) or question.kind != "apply":
        return None
    return build_answer(question, _split_names(match[2]), invert=(match[1] or "").lower() == "except")


def build_answer(question: Question, names: Collection[str], *, invert: bool = False) -> str:
    """Return the answer that applies `names`, or all other changes with `invert`.

    Raises `ConfigError` for an unknown name, and for a change that is selected without one that it requires.
    """
    if not question.requirements:
        raise ConfigError("The changes of this question cannot be applied separately.")
    changes = question.changes
    selectable = {index for index, change in enumerate(changes) if change.action != "kept"}
    # A variable takes precedence over a file of the same name.
    indices = {changes[i].name: i for i in selectable} | {get_item_key(changes[i]): i for i in selectable}
    selected = set()
    for name in names:
        number = _NUMBER_PATTERN.fullmatch(name)
        if (index := int(number[1]) - 1 if number else indices.get(name, -1)) not in selectable:
            choices = format_list([changes[i].name for i in sorted(selectable)])
            raise ConfigError(f"There is no change called {name[:100]!r}. The changes are: {choices}.")
        selected.add(index)
    selected = selectable - selected if invert else selected
    for index in sorted(selected):
        if missing := [changes[i].name for i in question.requirements[index] if i not in selected]:
            raise ConfigError(f"{changes[index].name} cannot be applied without {format_list(missing)}.")
    if not selected or selected == selectable:
        return question.choices[0 if selected else -1]
    return _RECORDED_PREFIX + ", ".join(_quote_key(get_item_key(changes[i])) for i in sorted(selected))


def get_selected_changes(question: Question, choice: str) -> list[Change]:
    """Return the changes that the recorded `choice` approves, without those whose requirements it omits."""
    if choice == question.choices[0]:
        return question.changes
    if not choice.startswith(_RECORDED_PREFIX):
        return []
    keys, changes = set(_split_names(choice.removeprefix(_RECORDED_PREFIX))), question.changes
    # A replay can propose changes that the recorded question did not list.
    omitted = [i for i, c in enumerate(changes) if c.action != "kept" and get_item_key(c) not in keys]
    excluded = _find_dependents(question.requirements, omitted)
    selected = [change for index, change in enumerate(changes) if index not in excluded]
    return selected if any(change.action != "kept" for change in selected) else []


def _find_dependents(requirements: Sequence[Sequence[int]], indices: Collection[int]) -> set[int]:
    """Return `indices` and all that require one of them, transitively."""
    dependents: dict[int, list[int]] = {}
    for index, required in enumerate(requirements):
        for other in required:
            dependents.setdefault(other, []).append(index)
    result, pending = set(indices), list(indices)
    while pending:
        added = set(dependents.get(pending.pop(), ())) - result
        result |= added
        pending += added
    return result


def _quote_key(key: str) -> str:
    return "'" + key.replace("'", "'\"'\"'") + "'" if re.search(r"""[\s,'"]""", key) else key


def _split_names(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace += ","
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ConfigError(f"A quote in {text[:100]!r} is never closed.") from None
