"""Distinguishes records, which are rows of data, from other mappings and objects such as configuration."""

import gc
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from ..values.object_graph import has_identity, is_table

_MIN_RECORD_COUNT = 5
"""A dict or tuple with fewer members of one type is more likely configuration."""


def find_record_ids(roots: Sequence[Any], variables: Iterable[Any]) -> set[int]:
    """Return the ids of the records reachable from `roots`, and of all the objects inside them.

    A record is an item of a list, or one of `_MIN_RECORD_COUNT` or more members of one type in a container.
    A root is also a record if a list among `variables` holds it, as it does the variable of a finished loop.
    """
    record_ids: set[int] = set()
    visited_ids: set[int] = set()
    traversable_types: dict[type, bool] = {}

    def is_traversable(value: Any) -> bool:
        cls = type(value)
        if cls not in traversable_types:
            traversable_types[cls] = has_identity(value) and not callable(value) and not is_table(value)
        return traversable_types[cls]

    listed_ids = {id(root) for root in roots} & _find_list_item_ids(variables)
    pending = [(root, id(root) in listed_ids) for root in roots if is_traversable(root)]
    while pending:
        value, is_record = pending.pop()
        seen_ids = record_ids if is_record else visited_ids
        if id(value) in seen_ids:
            continue
        seen_ids.add(id(value))
        if children := list(filter(is_traversable, _get_children(value))):
            holds_records = is_record or _is_record_collection(value, children)
            pending += [(child, holds_records) for child in children]
    return record_ids


def _find_list_item_ids(variables: Iterable[Any]) -> set[int]:
    """Return the ids of the items of each list that is a variable, or a value of a dict that is one."""
    groups = (value.values() if type(value) is dict else [value] for value in variables)
    return {id(item) for group in groups for member in group if type(member) is list for item in member}


def _get_children(value: Any) -> Sequence[Any]:
    cls = type(value)
    if issubclass(cls, dict | list | tuple | set | frozenset | deque):
        return gc.get_referents(value)
    # The pickler sees an instance's attributes as this dict, so its id must be recorded.
    return [object.__getattribute__(value, "__dict__")] if cls.__dictoffset__ else []


def _is_record_collection(value: Any, children: Sequence[Any]) -> bool:
    if issubclass(type(value), list | deque):
        return True
    return len(children) >= _MIN_RECORD_COUNT and len(set(map(type, children))) == 1
