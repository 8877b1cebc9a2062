"""Finds the names to which a code object binds its constants, without its source.

Opcode names change with every Python release. This module uses only what `dis` reports for any instruction:
the operand, the stack effect and the source position.
"""

import dis
import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_CONSTANT_OPCODES = frozenset(dis.hasconst)
_NAME_OPCODES = frozenset([*dis.hasname, *dis.haslocal, *dis.hasfree])
_MAX_TARGET_INSTRUCTIONS = 32


class ConstantBinding(NamedTuple):
    name: str
    constant: Any
    """An item of `co_consts`."""
    is_assignment: bool
    """True for `name = constant`; False for a keyword argument, a dict item or a comparison."""


def find_constant_bindings(code: types.CodeType) -> Iterator[ConstantBinding]:
    """Yield each string, bytes or tuple constant of `code` with every name that it is bound to."""
    instructions = [i for i in dis.get_instructions(code) if i.opcode != dis.EXTENDED_ARG]
    indexes = {instruction.start_offset: index for index, instruction in enumerate(instructions)}
    # Simulated value stack: the constant where one was pushed, otherwise None.
    stack: list[Any] = []
    for index, instruction in enumerate(instructions):
        if instruction.opcode not in _CONSTANT_OPCODES:
            effect = _get_stack_effect(instruction)
            if effect <= 0:
                del stack[max(0, len(stack) + effect - 1) :]
            stack += [None] * max(effect, 1)
            continue
        constant = instruction.argval
        if type(constant) is tuple:
            # The names of a call's keyword arguments are pushed after their values.
            for name, value in zip(reversed(constant), reversed(stack), strict=False):
                if type(name) is str and value is not None:
                    yield ConstantBinding(name, value, False)
        elif type(constant) is types.CodeType:
            yield from _find_default_bindings(constant, stack)
        if type(constant) in (str, bytes, tuple):
            next_index = _follow_jump(instructions, indexes, index + 1)
            following = instructions[next_index : next_index + _MAX_TARGET_INSTRUCTIONS]
            for name in _find_assignment_targets(instruction, following):
                yield ConstantBinding(name, constant, True)
            if index and (name := _get_preceding_key(instructions[index - 1], following[0])):
                yield ConstantBinding(name, constant, False)
        stack.append(constant)


def _get_stack_effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=False)


def _follow_jump(instructions: Sequence[dis.Instruction], indexes: dict[int, int], index: int) -> int:
    """Return the index at which execution continues, as after one branch of a conditional expression."""
    jump_target = instructions[index].jump_target
    is_unconditional = jump_target is not None and _get_stack_effect(instructions[index]) == 0
    return indexes.get(jump_target or 0, index) if is_unconditional else index


def _find_assignment_targets(load: dis.Instruction, following: Sequence[dis.Instruction]) -> Iterator[str]:
    """Yield the names in assignment targets, which precede `load` in the source but run after it."""
    position = load.positions or dis.Positions()
    start = (position.lineno or 0, position.col_offset or 0)

    def is_in_target(instruction: dis.Instruction) -> bool:
        span = instruction.positions or dis.Positions()
        return (span.end_lineno or 0, span.end_col_offset or 0) <= start

    def is_stack_operation(instruction: dis.Instruction) -> bool:
        """Match the copy in `a = b = value`, and the other values in `a, b = value, other`."""
        has_name = instruction.opcode in _NAME_OPCODES
        return not has_name and not is_in_target(instruction) and _get_stack_effect(instruction) == 1

    for instruction in itertools.takewhile(is_in_target, itertools.dropwhile(is_stack_operation, following)):
        operand = instruction.argval
        if instruction.opcode in _NAME_OPCODES and type(operand) is tuple:
            # A fused instruction. Unless it pops two values, its second name belongs to the next expression.
            yield from operand if _get_stack_effect(instruction) == -2 else operand[:1]
        elif type(operand) is str and instruction.opcode in _NAME_OPCODES | _CONSTANT_OPCODES:
            yield operand


def _get_preceding_key(previous: dis.Instruction, consumer: dis.Instruction) -> str | None:
    """Return `key` for `{"key": value}`, `get("key", value)` or `key == value`, but not `["key", value]`."""
    operand = previous.argval
    if previous.opcode in _NAME_OPCODES and consumer.opcode in dis.hascompare:
        return str(operand[-1] if type(operand) is tuple else operand)
    item_count = consumer.arg or 0
    builds_sequence = item_count > 1 and _get_stack_effect(consumer) == 1 - item_count
    is_key = previous.opcode in _CONSTANT_OPCODES and type(operand) is str and not builds_sequence
    return operand if is_key else None


def _find_default_bindings(function_code: types.CodeType, stack: list[Any]) -> Iterator[ConstantBinding]:
    """Yield the tuple of defaults of a nested function, with each parameter that has a default."""
    defaults = next((value for value in reversed(stack[-4:]) if type(value) is tuple), ())
    parameters = function_code.co_varnames[: function_code.co_argcount]
    for name in parameters[len(parameters) - len(defaults) :]:
        yield ConstantBinding(name, defaults, False)
