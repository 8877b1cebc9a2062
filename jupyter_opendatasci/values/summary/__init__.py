"""Summarizes a namespace for the model within a character budget, most relevant variables first."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...formatting import pluralize
from ..handles import describe_handle
from ..secret_discovery import register_variable_secrets
from ..table_adapters import is_table
from ..type_info import get_library
from .definitions import format_import
from .entries import DisclosurePolicy, SummaryEntry, build_entry

_FOOTER_LENGTH = 40
# A smaller allocation cannot describe the columns of a table usefully.
_MIN_DETAIL_LENGTH = 160
_CODE_TYPES = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)


def summarize_variables(
    variables: Mapping[str, Any],
    budget: int,
    *,
    focus: Sequence[str] = (),
    values: bool = True,
    labels: Callable[[str, Any], bool] | None = None,
) -> str:
    """Return at most `budget` characters. sqlite requires a call on the thread that owns `variables`."""
    register_variable_secrets(variables)
    policy = DisclosurePolicy(values, None if values else labels)
    focused = [name for name in dict.fromkeys(focus) if name in variables]
    imports, others = _rank_variables(variables, set(focused))
    builder = _SummaryBuilder(variables, policy, budget + 1 - _FOOTER_LENGTH)

    limit = builder.remaining * 2 // 3 if others else builder.remaining
    omitted = builder.add_variables(focused, limit, focused=True)
    limit = builder.remaining // 4 if others else builder.remaining
    import_line, omitted_imports = _fit_line("Imported: ", imports, limit)
    builder.remaining -= len(import_line) + bool(import_line)
    footer_reserve = min(builder.remaining // 6, max(0, 12 * (len(others) - 20)))
    omitted += builder.add_variables(others, builder.remaining - footer_reserve)

    lines = [*builder.lines, *filter(None, [import_line])]
    if omitted or omitted_imports:
        prefix = f"Not shown: {pluralize(len(omitted) + omitted_imports, 'more name')}"
        lines.append(_fit_line(prefix + ": ", omitted, builder.remaining + _FOOTER_LENGTH - 1)[0] or prefix)
    text = "\n".join(lines)
    return text if len(text) <= budget else ""


def _rank_variables(variables: Mapping[str, Any], excluded: set[str]) -> tuple[list[str], list[str]]:
    """Return the imports, and the other names ordered as tables, data and code, each newest first."""
    imports: list[str] = []
    ranks: tuple[list[str], ...] = ([], [], [])
    ranks_by_type: dict[int, int] = {}
    for name, value in list(variables.items()):
        if type(name) is not str or name.startswith("_") or name in excluded:
            continue
        cls = type(value)
        if id(cls) not in ranks_by_type:
            is_code = issubclass(cls, _CODE_TYPES) or (get_library(cls) == "numpy" and callable(value))
            ranks_by_type[id(cls)] = 2 if is_code else 0 if is_table(value) or describe_handle(value) else 1
        rank = ranks_by_type[id(cls)]
        if rank == 2 and (statement := format_import(name, value)):
            imports.append(statement)
        else:
            ranks[rank].append(name)
    return imports, [name for names in ranks for name in reversed(names)]


def _fit_line(prefix: str, items: list[str], limit: int) -> tuple[str, int]:
    """Return a line with as many `items` as fit in `limit` characters, and the number omitted."""
    limit -= len(prefix) + 1
    count = 0
    while count < len(items) and (limit := limit - len(items[count]) - 2) >= 0:
        count += 1
    line = prefix + ", ".join(items[:count] + ["…"] * (count < len(items))) if count else ""
    return line, len(items) - count


class _SummaryBuilder:
    def __init__(self, variables: Mapping[str, Any], policy: DisclosurePolicy, limit: int) -> None:
        self.variables, self.policy, self.remaining = variables, policy, limit
        self.lines: list[str] = []

    def add_variables(self, names: list[str], limit: int, *, focused: bool = False) -> list[str]:
        """Describe the variables `names` in at most `limit` characters, and return the omitted names."""
        entries: list[SummaryEntry] = []
        remaining = limit

        def add_headers(reserved: int) -> None:
            nonlocal remaining
            while len(entries) < len(names) and remaining > reserved:
                name = names[len(entries)]
                entry = build_entry(name, self.variables.get(name), self.policy, focused)
                if len(entry.header) >= remaining:
                    return
                remaining -= len(entry.header) + 1
                entries.append(entry)

        add_headers(limit * 3 // 5)
        detail_limit = remaining * 3 // 4 if len(entries) < len(names) else remaining
        remaining -= _allocate_details(entries, detail_limit)
        detailed_count = len(entries)
        add_headers(0)
        remaining -= _allocate_details(entries[detailed_count:], remaining)
        self.lines += [entry.header + entry.detail_text for entry in entries]
        self.remaining -= limit - remaining
        return names[len(entries) :]


def _allocate_details(entries: list[SummaryEntry], limit: int) -> int:
    """Share `limit` equally among `entries`, passing any surplus to larger ones. Return the length used."""
    detailed = [entry for entry in entries if entry.weight][: max(1, limit // _MIN_DETAIL_LENGTH)]
    remaining = limit
    for index, entry in enumerate(sorted(detailed, key=lambda entry: entry.weight)):
        entry.render_details(remaining // (len(detailed) - index))
        remaining -= len(entry.detail_text)
    return limit - remaining
