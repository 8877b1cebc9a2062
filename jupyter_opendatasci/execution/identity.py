"""Restores the identity and the shared memory that a turn's data loses when it is copied from the sandbox.

The sandbox's claims are hints: an object is reused only if its fingerprint equals that of the copy.
All code here runs on the caller thread.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..values.fingerprint import try_fingerprint
from ..values.object_graph import find_base_array, has_identity
from ..values.parts import (
    MAX_DEPTH,
    Parts,
    find_holders,
    find_parts,
    get_child_parts,
    is_part,
    pair_distinct_parts,
    replace_parts,
)
from .transaction import Transaction

_logger = logging.getLogger(__name__)
_MAX_LISTED_NAMES = 5


@dataclass
class IdentityLinks:
    mutated: set[str] = field(default_factory=set)
    """The sent variables whose values the turn edited in place."""
    copies: list[tuple[str, int, Any]] = field(default_factory=list)
    """A sent variable, an index into its parts, and the decoded copy of that unchanged part."""

    def resolve_values(self, transaction: Transaction, data: Mapping[str, Any]) -> dict[str, Any]:
        """Return `data` with the user's own objects in place of their unchanged copies."""
        originals = transaction.serializer.originals
        names = {name for name, _, _ in self.copies} & originals.keys()
        parts = {name: list(find_parts([originals[name]]).values()) for name in names}
        replacements: Parts = {}
        for name, index, copied in self.copies:
            if 0 <= index < len(parts.get(name, ())) and _is_equal(parts[name][index], copied):
                replacements[id(copied)] = parts[name][index]
        edited = {name: originals[name] for name in sorted(self.mutated & originals.keys() & data.keys())}
        named_ids = set(map(id, originals.values()))
        for name, original in edited.items():
            _match_children(original, data[name], named_ids, replacements, 0)
        return replace_parts(data, _rebuild_views(edited, data) | replacements)

    def find_relinked(
        self, transaction: Transaction, data: Mapping[str, Any], equal_names: set[str]
    ) -> set[str]:
        """Return the `equal_names`, whose content is unchanged, that start or stop sharing an object.

        After `backup = backup.copy()`, for example, an edit of `backup` must no longer reach its alias.
        """
        if not (names := [name for name in equal_names if is_part(data[name])]):
            return set()
        workspace, values = transaction.workspace, self.resolve_values(transaction, data)
        variables = workspace.get_visible_variables()
        pairs = {name: list(pair_distinct_parts(variables[name], values[name])) for name in names}
        old_parts = {id(old): old for name in names for old, _ in pairs[name]}
        new_parts = {id(new): new for name in names for _, new in pairs[name]}
        before = _index_holders(old_parts, variables, workspace.variables)
        after = _index_holders(new_parts, variables | values, workspace.variables)
        relinked = {
            n for n in names if any(before[id(old)] - {n} != after[id(new)] - {n} for old, new in pairs[n])
        }
        # A variable must also follow a changed variable that holds its new object.
        while followers := {
            name
            for name in set(names) - relinked
            if any(after[id(new)] & (relinked | (data.keys() - equal_names)) for _, new in pairs[name])
        }:
            relinked |= followers
        return relinked

    def build_warnings(
        self, transaction: Transaction, data: Mapping[str, Any], changed_names: Collection[str]
    ) -> list[str]:
        """Name the variables that hold an object which the turn edited in place, and keep the old one."""
        workspace, originals = transaction.workspace, transaction.serializer.originals
        names = sorted(self.mutated.intersection(changed_names) & originals.keys())
        # A class is the only object that applying edits in place.
        if not (names := [name for name in names if not isinstance(originals[name], type)]):
            return []
        values = self.resolve_values(transaction, data)
        unchanged = find_parts(
            [*values.values(), *(v for n, v in originals.items() if n not in self.mutated)]
        )
        owners: dict[int, str] = {}
        stale: Parts = {}
        for name in names:
            parts = {key: part for key, part in find_parts([originals[name]]).items() if key not in unchanged}
            stale |= parts
            owners |= dict.fromkeys(parts, name)
        for name in names:
            if has_identity(originals[name]):
                stale[id(originals[name])], owners[id(originals[name])] = originals[name], name
        variables = {n: v for n, v in workspace.get_visible_variables().items() if n not in changed_names}
        holders: dict[str, set[str]] = {}
        for holder, ids in find_holders(stale, variables, workspace.variables).items():
            for key in ids:
                holders.setdefault(owners[key], set()).add(holder)
        warnings = [
            f"The change to {name} does not reach {_format_names(found)}, which will keep the previous value."
            for name, found in sorted(holders.items())
        ]
        arrays = {name: originals[name] for name in names if name in values}
        for group in _group_by_base(arrays):
            if len({id(find_base_array(values[name])) for name in group}) > 1:
                warnings.append(f"The arrays {_format_names(group)} will no longer share memory.")
        return warnings


def _index_holders(parts: Parts, variables: Mapping[str, Any], namespace: object) -> dict[int, set[str]]:
    """Return the names of the `variables` that hold each of `parts`, by id."""
    holders: dict[int, set[str]] = {key: set() for key in parts}
    for name, keys in find_holders(parts, variables, namespace).items():
        for key in keys:
            holders[key].add(name)
    return holders


def _format_names(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:_MAX_LISTED_NAMES]) + " and more" * (len(names) > _MAX_LISTED_NAMES)


def _is_equal(original: Any, copied: Any) -> bool:
    fingerprint = type(original) is type(copied) and try_fingerprint(original)
    return bool(fingerprint) and fingerprint == try_fingerprint(copied)


def _match_children(original: Any, edited: Any, named_ids: set[int], replacements: Parts, depth: int) -> None:
    """Map the unchanged items of `edited` to those of `original`. The sandbox links the named ones itself."""
    old_children = get_child_parts(original) if depth < MAX_DEPTH else {}
    for key, child in get_child_parts(edited).items():
        if (old := old_children.get(key)) is None or id(child) in replacements or id(old) in named_ids:
            continue
        if _is_equal(old, child):
            replacements[id(child)] = old
        else:
            _match_children(old, child, named_ids, replacements, depth + 1)


def _group_by_base(values: Mapping[str, Any]) -> list[list[str]]:
    """Return the names of the arrays in `values`, grouped by the memory that they are views of."""
    groups: dict[int, list[str]] = {}
    for name, value in values.items():
        if (base := find_base_array(value)) is not None:
            groups.setdefault(id(base), []).append(name)
    return list(groups.values())


def _rebuild_views(originals: Mapping[str, Any], data: Mapping[str, Any]) -> Parts:
    """Return replacements that make the edited arrays views of the largest of them, as `originals` are."""
    replacements: Parts = {}
    for group in _group_by_base(originals):
        owner = max(group, key=lambda name: (originals[name].flags.forc, originals[name].nbytes))
        old_base, new_base = originals[owner], data[owner]
        if find_base_array(new_base) is not new_base:
            continue
        for name in (name for name in group if data[name] is not new_base):
            old, buffer = originals[name], new_base.ravel("K").view("u1")
            offset = old.ctypes.data - old_base.ctypes.data
            try:
                view = type(old)(old.shape, old.dtype, buffer, offset, old.strides) if offset >= 0 else None
            except TypeError, ValueError:
                _logger.debug("An edited array is not within the largest array of its group.")
                continue
            if view is not None and _is_equal(view, data[name]):
                view.flags.writeable = old.flags.writeable
                replacements[id(data[name])] = view
    return replacements
