"""Integer expressions without side effects."""

import ast
import operator
import re
from collections.abc import Callable

from specparity.launch.scanner import NAME
from specparity.launch.state import State
from specparity.launch.unknowns import Place, first_hole, has_hole, unknown, unset

_LARGEST = 2**63
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ASSIGNED = re.compile(rf"\b({NAME})\s*(?:\+\+|--|[-+*/%]?=(?!=))|(?:\+\+|--)({NAME})")


def calculate(expression: str, state: State, place: Place) -> str:
    """The value in decimal, or a hole."""
    too_hard = unknown(place, "This arithmetic is beyond what specparity works out.")
    if assigned := _ASSIGNED.findall(expression):
        for names in assigned:
            state.assign("".join(names), too_hard)
        return too_hard
    if has_hole(expression):
        return first_hole(expression)
    expression = re.sub(rf"\b{NAME}", lambda name: _operand(name[0], state, place), expression)
    if has_hole(expression):
        return first_hole(expression)
    if not re.fullmatch(r"[-+*/%<>=!()0-9\s]+", expression):
        return too_hard
    try:
        return str(_value(ast.parse(" ".join(expression.split()), mode="eval").body))
    except (SyntaxError, ValueError, ArithmeticError, KeyError, MemoryError):
        return too_hard


def _operand(name: str, state: State, place: Place) -> str:
    return f"({state.text(name) or 0})" if name in state.variables else unset(place, name)


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        # In bash the minus binds tighter than a power.
        case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, ast.BinOp):
            return -_value(operand)
        case ast.BinOp(left, kind, right):
            return _apply(kind, _value(left), _value(right))
        case ast.Compare(left, [comparison], [right]):
            return _apply(comparison, _value(left), _value(right))
    raise ValueError


def _apply(kind: ast.AST, left: int, right: int) -> int:
    # Python and bash round negative quotients differently, and only bash overflows.
    if isinstance(kind, ast.Div | ast.Mod) and min(left, right) < 0:
        raise ValueError
    if isinstance(kind, ast.Pow | ast.LShift) and not 0 <= right < 64:
        raise ValueError
    result = int(_OPERATORS[type(kind)](left, right))
    if abs(result) >= _LARGEST:
        raise ValueError
    return result
