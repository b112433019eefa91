"""Makes the mutants of a loaded function, and swaps one in. No file is changed."""

import __future__

import ast
import copy
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

_OPPOSITES = (
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
)
_OTHER_COMPARISON = dict(_OPPOSITES) | {second: first for first, second in _OPPOSITES}
_SPECULATIVE = re.compile(r"spec_|_spec|speculat|draft|reject|accept")


class Change(NamedTuple):
    operator: str
    old: ast.AST
    new: ast.AST
    #: The first line of the statement that holds it.
    statement: int


def changes(function: FunctionType, *, branches_only: bool) -> dict[str, Change]:
    """By `line:operator:number`. With `branches_only`, just the statements that are about speculation."""
    return _changes(_parse(function), branches_only=branches_only)


def swap_in(function: FunctionType, name: str, *, branches_only: bool) -> None:
    tree, code = _parse(function), function.__code__
    change = _changes(tree, branches_only=branches_only)[name]

    class Swap(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.copy_location(change.new, node) if node is change.old else self.generic_visit(node)

    flags = code.co_flags & __future__.annotations.compiler_flag
    found = compile(ast.fix_missing_locations(Swap().visit(tree)), code.co_filename, "exec", flags, True)
    for part in function.__qualname__.split("."):
        found = next(c for c in found.co_consts if isinstance(c, CodeType) and c.co_name == part)
    function.__code__ = found


def _parse(function: FunctionType) -> ast.Module:
    """At its own line numbers, and in its class, which `super()` needs."""
    lines, first = inspect.getsourcelines(function.__code__)
    owner = function.__qualname__.rpartition(".")[0]
    return ast.parse((f"class {owner}:" if owner else "") + "\n" * (first - 1) + "".join(lines))


def _changes(tree: ast.Module, *, branches_only: bool) -> dict[str, Change]:
    function = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    bound = {argument.arg: 0 for argument in ast.walk(function.args) if isinstance(argument, ast.arg)}
    for node in ast.walk(function):
        is_new = isinstance(node, ast.Name) or (
            isinstance(node, ast.Attribute) and function.name == "__init__"
        )
        if is_new and isinstance(node.ctx, ast.Store):
            bound[name] = min(node.lineno, bound.get(name := ast.unparse(node), node.lineno))
    found, counts = {}, Counter()
    for statement in _statements(function.body, wanted=not branches_only):
        made = [made for node in _expressions(statement) for made in _variants(node)]
        if _can_drop(statement, bound):
            made.append(("dropped-statement", statement, ast.Pass()))
        for operator, old, new in made:
            counts[place := f"{old.lineno}:{operator}"] += 1
            found[f"{place}:{counts[place]}"] = Change(operator, old, new, statement.lineno)
    return found


def _statements(body: list[ast.stmt], *, wanted: bool) -> Iterator[ast.stmt]:
    for statement in body:
        own = ast.unparse(statement) if not hasattr(statement, "body") else _header(statement)
        if isinstance(statement, ast.Assert | ast.Raise) or own.startswith(("logger.", "warnings.")):
            continue
        inside = wanted or bool(_SPECULATIVE.search(own))
        if inside:
            yield statement
        yield from _statements(getattr(statement, "body", []), wanted=inside)
        yield from _statements(getattr(statement, "orelse", []), wanted=wanted)


def _header(statement: ast.stmt) -> str:
    parts = (getattr(statement, name, None) for name in ("test", "iter"))
    return " ".join(ast.unparse(part) for part in parts if part)


def _expressions(node: ast.AST) -> Iterator[ast.AST]:
    """Not annotations, nor the numbers of axes, whose mutants fail on any input."""
    for name, value in ast.iter_fields(node):
        is_axis = name == "slice" and getattr(node.value, "attr", "") == "shape"
        if is_axis or name in ("annotation", "returns") or getattr(node, "arg", "") in ("dim", "axis"):
            continue
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and not isinstance(child, ast.stmt):
                yield child
                yield from _expressions(child)


def _variants(node: ast.AST) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    match node:
        case ast.Compare(ops=[comparison, *rest]):
            yield "comparison", node, _with(node, ops=[_OTHER_COMPARISON[type(comparison)](), *rest])
        case ast.Constant(value=value) if type(value) is int:
            yield from _off_by_one(node)
        case ast.Slice():
            for bound in (node.lower, node.upper):
                if isinstance(bound, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
                    yield from _off_by_one(bound)
        case ast.BinOp(op=ast.Add() | ast.Sub()) if not _has_literal(node):
            yield from _off_by_one(node)
    yield from _swaps(node)


def _swaps(node: ast.AST) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    match node:
        case ast.BinOp(op=ast.Sub() | ast.Div()):
            yield "swapped-arguments", node, _with(node, left=node.right, right=node.left)
        case ast.Call(func=ast.Name(id="min" | "max" as name)):
            other = ast.Name("max" if name == "min" else "min", ast.Load())
            yield "comparison", node, _with(node, func=other)
        case ast.Call(func=ast.Name(id="isinstance" | "getattr" | "hasattr")):
            pass
        case ast.Call(args=[ast.Tuple(elts=[first, second]) as pair]):
            yield "swapped-arguments", pair, _with(pair, elts=[second, first])
        case ast.Call(args=[first, second, *rest]):
            yield "swapped-arguments", node, _with(node, args=[second, first, *rest])


def _off_by_one(node: ast.expr) -> Iterator[tuple[str, ast.AST, ast.AST]]:
    for sign in (ast.Add, ast.Sub):
        yield "off-by-one", node, ast.BinOp(copy.deepcopy(node), sign(), ast.Constant(1))


def _has_literal(node: ast.BinOp) -> bool:
    """A number is made off by one by itself, and a list cannot be."""
    return any(isinstance(part, ast.Constant | ast.List) for part in (node.left, node.right))


def _with(node: ast.AST, **fields: object) -> ast.AST:
    return type(node)(**dict(ast.iter_fields(node)) | fields)


def _can_drop(statement: ast.stmt, bound: dict[str, int]) -> bool:
    """Not the first assignment to a name, without which any use of it fails."""
    match statement:
        case ast.Assign(targets=targets):
            names = (ast.unparse(node) for target in targets for node in getattr(target, "elts", [target]))
            return all(bound.get(name, 0) < statement.lineno for name in names)
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Delete() | ast.Break() | ast.Continue():
            return True
    return False
