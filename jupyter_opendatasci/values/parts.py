"""Finds and replaces the parts of a value: the value itself, and the tables and containers nested in it."""

import copy
import gc
import itertools
import operator
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from .object_graph import find_base_array, find_referents, has_identity, is_table

_MAPPING_TYPES = (dict, OrderedDict, defaultdict)
_SEQUENCE_TYPES = (list, tuple, deque)
MAX_DEPTH = 5
_MAX_LENGTH = 5_000
_MAX_PARTS = 20_000

type Parts = dict[int, Any]
"""Objects by id."""


def is_part(value: Any) -> bool:
    return has_identity(value) and (
        type(value) in (*_MAPPING_TYPES, *_SEQUENCE_TYPES, set) or is_table(value)
    )


def get_child_parts(value: Any) -> dict[Any, Any]:
    """Return the parts that are items of the container `value`, by key or index."""
    if type(value) not in (*_MAPPING_TYPES, *_SEQUENCE_TYPES) or len(value) > _MAX_LENGTH:
        return {}
    items = value.items() if type(value) in _MAPPING_TYPES else enumerate(value)
    return {key: item for key, item in list(items) if is_part(item)}


def find_parts(values: Iterable[Any], leaf_ids: Container[int] = ()) -> Parts:
    """Return the parts of `values` in breadth-first order, without descending into `leaf_ids`."""
    parts = {id(value): value for value in values if is_part(value)}
    queue = deque((value, 0) for value in parts.values())
    while queue and len(parts) < _MAX_PARTS:
        value, depth = queue.popleft()
        if depth < MAX_DEPTH and id(value) not in leaf_ids:
            children = {id(item): item for item in get_child_parts(value).values() if id(item) not in parts}
            parts |= children
            queue.extend((child, depth + 1) for child in children.values())
    return parts


class PartSnapshot:
    """Records which objects the containers in a value hold, which a fingerprint of content does not."""

    def __init__(self, value: Any) -> None:
        self._value = value
        containers = (part for part in find_parts([value]).values() if not is_table(part))
        self._containers = [container for container in containers if len(container) <= _MAX_LENGTH]
        self._items = gc.get_referents(*self._containers)

    def is_current(self, value: Any) -> bool:
        """Return whether `value` is the recorded object and no part of it has been replaced."""
        items = gc.get_referents(*self._containers)
        replaced = itertools.compress(self._items, map(operator.is_not, self._items, items, strict=False))
        return value is self._value and not any(map(is_part, replaced))


def pair_distinct_parts(first: Any, second: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """Yield the parts of two equal values that are at the same path but are not the same object."""
    if first is not second:
        yield first, second
        children = get_child_parts(second) if depth < MAX_DEPTH else {}
        for key, child in get_child_parts(first).items():
            if key in children:
                yield from pair_distinct_parts(child, children[key], depth + 1)


def replace_parts(values: Mapping[str, Any], replacements: Parts) -> dict[str, Any]:
    """Return `values` with the objects in `replacements` replaced. Containers are copied, never mutated."""
    if not replacements:
        return dict(values)
    parts = find_parts(values.values())
    results: Parts = {}

    def replace_value(value: Any, depth: int) -> Any:
        if id(value) not in results:
            result = results[id(value)] = replacements.get(id(value), value)
            children = get_child_parts(result) if depth < MAX_DEPTH and id(value) in parts else {}
            items = {
                k: new for k, old in children.items() if (new := replace_value(old, depth + 1)) is not old
            }
            if items:
                container = list(result) if type(result) is tuple else copy.copy(result)
                for key, item in items.items():
                    container[key] = item
                results[id(value)] = tuple(container) if type(result) is tuple else container
        return results[id(value)]

    return {name: replace_value(value, 0) for name, value in values.items()}


def _shares_memory(first: Any, second: Any) -> bool:
    # The exact test can take exponential time. Past `max_work`, the arrays count as overlapping.
    return bool(sys.modules["numpy"].may_share_memory(first, second, max_work=1000))


def find_holders(objects: Parts, variables: Mapping[str, Any], namespace: object) -> dict[str, set[int]]:
    """Return the ids of the `objects` that each of `variables` references or shares memory with.

    A variable that references the whole `namespace`, such as the shell, is not a holder.
    """
    arrays = [value for value in objects.values() if find_base_array(value) is not None]
    arrays_by_base: dict[int, list[Any]] = defaultdict(list)
    for array in arrays:
        arrays_by_base[id(find_base_array(array))].append(array)
    holders = {}
    for name, value in variables.items() if objects else ():
        referents = find_referents(value) | {id(value): value} if has_identity(value) else {}
        ids = objects.keys() & referents.keys()
        for referent in referents.values() if arrays else ():
            candidates = arrays_by_base.get(id(find_base_array(referent)), ())
            ids.update(id(array) for array in candidates if _shares_memory(array, referent))
        if ids and id(namespace) not in referents:
            holders[name] = ids
    return holders
