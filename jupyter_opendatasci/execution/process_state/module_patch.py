"""Computes the assignments that make the sandbox's copies of the user's modules equal to the kernel's."""

import logging
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...serialization.blobs import Blob
from ...system_memory import get_available_memory
from ...values.object_graph import has_identity
from ...values.size import estimate_size
from ...workspace.base import BaseWorkspace
from ..protocol import SlotAssignment
from .pickling import StatePickler
from .slots import OPAQUE, ModuleSlots

_logger = logging.getLogger(__name__)


@dataclass
class ModulePatch:
    assignments: list[SlotAssignment] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    """The variables that the user's functions among the values read."""
    unsent: list[tuple[str, str]] = field(default_factory=list)
    """The module and slot of each value that cannot be copied or compared."""
    edited_modules: set[str] = field(default_factory=set)
    """The modules whose file has other code than the kernel has loaded."""


def build_module_patch(workspace: BaseWorkspace, fingerprints: Mapping[str, dict[str, str]]) -> ModulePatch:
    """Compare the kernel's modules with the sandbox's `fingerprints`. Call it on the caller thread."""
    patch, pickler = ModulePatch(), StatePickler(workspace)
    modules = {name: sys.modules.get(name) for name in fingerprints}
    slots = {name: ModuleSlots(module) for name, module in modules.items() if module is not None}
    differences = {name: slots[name].list_differences(fingerprints[name]) for name in slots}
    for name, module_slots in slots.items():
        if OPAQUE in module_slots.fingerprints.values():
            opaque = (slot for slot, value in module_slots.fingerprints.items() if value == OPAQUE)
            patch.unsent += [
                (name, s) for s in opaque if fingerprints[name].get(s) == OPAQUE and "__" not in s
            ]
    if not any(differences.values()):
        return patch
    # A changed value refers to the sandbox's objects where those are equal, which preserves aliases.
    for name, module_slots in slots.items():
        for slot, value in module_slots.values.items():
            fingerprint = module_slots.fingerprints[slot]
            if _is_referable(value) and fingerprint == fingerprints[name].get(slot):
                pickler.references.setdefault(id(value), f"{name}:{slot}")
    for name, changed_slots in differences.items():
        if changed_slots:
            pickler.add_secrets(slots[name].values)
        for slot in changed_slots:
            _add_assignment(patch, pickler, slots[name], slot)
    patch.reads = pickler.reads
    return patch


def _is_referable(value: object) -> bool:
    return type(value) not in (tuple, types.CodeType) and has_identity(value) and not callable(value)


def _add_assignment(patch: ModulePatch, pickler: StatePickler, slots: ModuleSlots, slot: str) -> None:
    name = slots.module.__name__
    if slot not in slots.values:
        patch.assignments.append(SlotAssignment(name, slot, has_value=False))
        return
    value = slots.values[slot]
    try:
        if (size := estimate_size(value)) > 1 << 20 and size > get_available_memory() / 2:
            raise MemoryError
        patch.blobs.append(pickler.serialize(slot, value))
    except Exception as error:  # Pickling runs the value's own code.
        _logger.info("%s.%s is not sent because of a %s.", name, slot, type(error).__name__)
        patch.unsent.append((name, slot))
        return
    patch.assignments.append(SlotAssignment(name, slot, has_value=True))
    if _is_referable(value):
        pickler.references.setdefault(id(value), f"{name}:{slot}")
    if slot.endswith(".__code__"):
        patch.edited_modules.add(name)
