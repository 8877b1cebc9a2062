"""Copies the state of the global generators of `random` and `numpy.random` between processes.

A turn starts from the kernel's state, and applying it advances the kernel's generators as a cell would.
"""

import importlib
import logging
import random
import sys
from collections.abc import Container
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

_logger = logging.getLogger(__name__)
_MODULE_NAMES = ("random", "numpy.random")
_MAX_RECORDED_TURNS = 100
GeneratorStates = dict[str, str]
"""JSON in the layout of `numpy.random.get_state` by module name, or "" if the library is not imported."""


class _TwisterCore(Struct):
    key: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=624, max_length=624)]
    pos: Annotated[int, Meta(ge=0, le=624)]


class _TwisterState(Struct):
    """The state of a Mersenne Twister. numpy would read outside `key` if `pos` were out of range."""

    bit_generator: Literal["MT19937"]
    state: _TwisterCore
    has_gauss: Literal[0, 1]
    gauss: float


def _encode_builtin_state(state: tuple[Any, ...]) -> str:
    _, (*key, position), gauss = state
    fields = _TwisterState("MT19937", _TwisterCore(key, position), 0 if gauss is None else 1, gauss or 0.0)
    return msgspec.json.encode(fields).decode()


def _capture_state(module_name: str) -> str:
    if module_name == "random":
        return _encode_builtin_state(random.getstate())
    if sys.modules.get("numpy") is None:
        return ""
    # This waits if another thread is still importing numpy.
    state = importlib.import_module("numpy").random.get_state(legacy=False)
    return msgspec.json.encode(state, enc_hook=lambda array: array.tolist()).decode()


def _set_state(module_name: str, text: str) -> None:
    if not text:
        if module := sys.modules.get(module_name):
            module.seed()
        return
    module, state = importlib.import_module(module_name), msgspec.json.decode(text)
    if module is random:
        key = (*state["state"]["key"], state["state"]["pos"])
        random.setstate((random.Random.VERSION, key, state["gauss"] if state["has_gauss"] else None))
        return
    if type(module.get_bit_generator()).__name__ != state["bit_generator"]:
        module.set_bit_generator(getattr(module, state["bit_generator"])())
    module.set_state(state)


def capture_generators() -> GeneratorStates:
    return {name: _capture_state(name) for name in _MODULE_NAMES}


def set_generators(states: GeneratorStates) -> None:
    """Set the generators in the trusted `states`. One whose state is "" is seeded by the system."""
    for name, text in states.items():
        _set_state(name, text)


def derive_generators(seed: str) -> GeneratorStates:
    """Return states that depend only on `seed`, for the libraries that this process has imported."""
    return {
        name: state and _encode_builtin_state(random.Random(f"{seed}:{name}").getstate())
        for name, state in capture_generators().items()
    }


def _validate_state(text: str) -> str:
    """Return the untrusted `text` in canonical form, or "" unless it is a usable Mersenne Twister."""
    try:
        state = msgspec.json.decode(text, type=_TwisterState)
    except msgspec.DecodeError as error:
        _logger.info("A generator's state from the sandbox was not applied: %s", error)
        return ""
    # A key of zeros yields only zeros, on which rejection sampling never ends.
    return msgspec.json.encode(state).decode() if any(state.state.key[1:]) else ""


class GeneratorHistory:
    """Advances this process's generators to where a turn left them, and reverses that on undo."""

    def __init__(self) -> None:
        self._transitions: dict[str, dict[str, tuple[str, str]]] = {}

    def advance(self, turn_id: str, sent: GeneratorStates, received: GeneratorStates) -> None:
        """Set each generator that the turn used to `received`, unless the user has used it since `sent`."""
        transitions = {}
        for name, before in sent.items():
            is_used = before and received.get(name, before) != before
            if is_used and _capture_state(name) == before and (after := _validate_state(received[name])):
                _set_state(name, after)
                transitions[name] = before, _capture_state(name)
        if transitions:
            self._transitions.pop(turn_id, None)
            self._transitions[turn_id] = transitions
            self._transitions = dict(list(self._transitions.items())[-_MAX_RECORDED_TURNS:])

    def get_previous_states(self, turn_ids: Container[str]) -> GeneratorStates:
        """Return the state of each generator that `turn_ids` used, from before the first of them."""
        turns = (self._transitions[each] for each in reversed(self._transitions) if each in turn_ids)
        return {name: before for transitions in turns for name, (before, _) in transitions.items()}

    def rewind(self, turn_ids: Container[str]) -> None:
        """Reverse `advance` for `turn_ids`, except for generators that have been used since."""
        for turn_id in reversed([each for each in self._transitions if each in turn_ids]):
            for name, (before, after) in self._transitions.pop(turn_id).items():
                if _capture_state(name) == after:
                    _set_state(name, before)
