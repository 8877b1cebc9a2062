"""Protects undo from edits to a replaced value that another variable still references."""

import copy
from collections.abc import Mapping
from typing import Any

from ..code_analysis.identifiers import is_variable
from ..values.fingerprint import compute_fingerprint
from ..values.parts import find_holders, find_parts, replace_parts

type Snapshots = list[tuple[Any, Any]]
"""Pairs of an object and its shallow copy. The copy of a frame shares its memory until either is edited."""


def take_snapshots(old: Mapping[str, Any], new: Mapping[str, Any], namespace: Mapping[str, Any]) -> Snapshots:
    """Copy the parts of `old` that `new` replaces and that remain reachable from `namespace`."""
    if not (parts := find_parts(old.values())):
        return []
    unchanged = find_parts(value for name, value in new.items() if id(old[name]) in parts)
    replaced = {key: part for key, part in parts.items() if key not in unchanged and type(part) is not tuple}
    variables = {name: value for name, value in {**namespace, **new}.items() if is_variable(name)}
    held_ids = set[int]().union(*find_holders(replaced, variables, namespace).values())
    held = find_parts(replaced[key] for key in held_ids)
    return [(part, copy.copy(part)) for key, part in held.items() if key in replaced]


def restore_snapshots(values: Mapping[str, Any], snapshots: Snapshots) -> dict[str, Any]:
    """Return `values` with each object that was edited since its snapshot replaced by that snapshot."""
    edited = {id(a): b for a, b in snapshots if compute_fingerprint(a) != compute_fingerprint(b)}
    return replace_parts(values, edited)
