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

    # A mutant may drop the last `super()`, and yet the code must take the function's closure.
    _function(tree).body[:0] = [ast.Expr(ast.Name(name, ast.Load())) for name in code.co_freevars]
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
    function = _function(tree)
    arguments = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    found, counts = {}, Counter()
    for statement, bound in _statements(function.body, arguments, wanted=not branches_only):
        made = [made for node in _expressions(statement) for made in _variants(node)]
        if _can_drop(statement, bound, function.name):
            made.append(("dropped-statement", statement, ast.Pass()))
        for operator, old, new in made:
            counts[place := f"{old.lineno}:{operator}"] += 1
            found[f"{place}:{counts[place]}"] = Change(operator, old, new, statement.lineno)
    return found


def _function(tree: ast.Module) -> ast.FunctionDef:
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))


def _statements(
    body: list[ast.stmt], bound: set[str], *, wanted: bool
) -> Iterator[tuple[ast.stmt, set[str]]]:
    """Each with what has been assigned before it."""
    for statement in body:
        own = _header(statement) if hasattr(statement, "body") else ast.unparse(statement)
        if isinstance(statement, ast.Assert | ast.Raise) or own.startswith(("logger.", "warnings.")):
            continue
        if inside := wanted or bool(_SPECULATIVE.search(own)):
            yield statement, bound
        yield from _statements(getattr(statement, "body", []), bound, wanted=inside)
        yield from _statements(getattr(statement, "orelse", []), bound, wanted=wanted)
        stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
        bound = bound | set(map(ast.unparse, stores))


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


def _can_drop(statement: ast.stmt, bound: set[str], function: str) -> bool:
    """Not the first assignment to a name, without which any use of it fails."""
    match statement:
        case ast.Assign(targets=targets):
            new = (ast.Name, ast.Attribute) if function == "__init__" else ast.Name
            nodes = (node for target in targets for node in getattr(target, "elts", [target]))
            return all(ast.unparse(node) in bound for node in nodes if isinstance(node, new))
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Delete() | ast.Break() | ast.Continue():
            return True
    return False
