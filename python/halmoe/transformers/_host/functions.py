"""Recognises transformers' functions, and copies them to call others. The originals stay."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

Function = Callable[..., Any]


def _instructions_of(function: FunctionType) -> Any:
    code = function.__code__
    constants = [each for each in code.co_consts if each is None or each != function.__doc__]
    return code.co_code, code.co_names, constants, function.__defaults__


def is_copy_of(function: Any, *known: Any) -> bool:
    """Each model has its own copy of common code. Any other may have another formula."""
    plain = [each for each in known if type(each) is FunctionType and not each.__closure__]
    return type(function) is FunctionType and any(
        _instructions_of(function) == _instructions_of(each) for each in plain
    )


class _Globals(dict[str, Any]):
    """Looks each name up afresh, so that whatever a program patches into the module is obeyed."""

    def __init__(self, actual: dict[str, Any], stand_ins: list[tuple[Any, Any]]) -> None:
        super().__init__(__name__=actual["__name__"], __builtins__=actual["__builtins__"])
        self._actual = actual
        self._pairs = {id(original): (original, stand_in) for original, stand_in in stand_ins}

    def __missing__(self, name: str) -> Any:
        value = self._actual[name]
        pair = self._pairs.get(id(value))
        return value if pair is None else pair[1]


def with_stand_ins(function: Any, stand_ins: list[tuple[Any, Any]]) -> Function:
    """A copy, decorators and all. Where a global is the first of a pair, it takes the second."""
    if type(function) is not FunctionType:
        return function
    inner = getattr(function, "__wrapped__", None)
    scope, closure = function.__globals__, function.__closure__
    if inner is None:
        scope = _Globals(scope, stand_ins)
    elif closure is not None:
        copied = CellType(with_stand_ins(inner, stand_ins))
        closure = tuple(copied if cell.cell_contents is inner else cell for cell in closure)
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
