"""From symbols to a tape: the order of the instructions, and a register for each result."""

from typing import Any

import numpy as np

from evojax_core.tracing.tapes.machine import OPERATIONS, REGISTERS, Tape
from evojax_core.tracing.tapes.scalars import Symbol, Unrecordable


def assembled(inputs: list[Symbol], outputs: list[Any], dtype: np.dtype, length: int) -> Tape:
    """A tape with room for `length` instructions."""
    order = _depth_first(outputs)
    last_use = {operand: step for step, symbol in enumerate(order) for operand in symbol.operands}
    last_use |= dict.fromkeys(outputs, len(order))
    numbers = [key for key in last_use if not isinstance(key, Symbol)]
    registers = {key: place for place, key in enumerate([*inputs, *numbers])}
    free, code = list(range(len(registers), REGISTERS)), np.zeros((length, 4), np.int32)
    if len(order) > length or not free:
        raise Unrecordable
    constants = np.array([*map(float.fromhex, numbers), *[0] * len(free)], dtype)
    for step, symbol in enumerate(order):
        free += sorted({registers[key] for key in symbol.operands if last_use[key] == step})
        if not free:
            raise Unrecordable
        registers[symbol] = free.pop()
        used = [registers[key] for key in (symbol, *symbol.operands)]
        code[step] = [OPERATIONS.index(symbol.operation), *used]
    places = np.array([registers[key] for key in outputs], np.int32)
    return Tape(code, constants, np.int32(len(order)), places)


def _depth_first(outputs: list[Any]) -> list[Symbol]:
    """The operations that they need, in an order that keeps few results waiting in registers."""
    order: dict[Symbol, None] = {}
    waiting = [key for key in reversed(outputs) if isinstance(key, Symbol)]
    while waiting:
        operands = (x for x in waiting[-1].operands if isinstance(x, Symbol) and x.operation)
        if missing := [x for x in operands if x not in order]:
            waiting.append(missing[0])
        elif (symbol := waiting.pop()).operation:
            order[symbol] = None
    return list(order)
