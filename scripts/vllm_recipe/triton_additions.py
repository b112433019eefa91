"""Copied into the environment, where it makes Triton's interpreter fast enough to test with.

The interpreter spends its time on checking types, anew for each operation. The calls that this ends in depend
only on the types and the constants, as in the compiler. So they are recorded once, and then replayed.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

_REPLAYED = ("arange", "cast", "exp", "load", "log", "maximum", "minimum", "store", "to", "where")
# With constant arguments, the others give the same result every time.
_IMPURE = ("load", "store")


def install(interpreter: Any) -> None:
    tl, numpy, handle = interpreter.tl, interpreter.np, interpreter.TensorHandle
    patch_lang, patch_attr, np_dtype = (
        interpreter._patch_lang,
        interpreter._patch_attr,
        interpreter._get_np_dtype,
    )
    patched: set[Any] = set()
    np_dtypes: dict[str, Any] = {}

    def patch_lang_once(function: Any) -> Any:
        """Nothing is compiled here, so the language need never be restored."""
        if function not in patched:
            patched.add(function)
            patch_lang(function)
        return interpreter._LangPatchScope()

    def patch_with_replay(owner: Any, name: str, *more: Any) -> None:
        patch_attr(owner, name, *more)
        if name in _REPLAYED or name.startswith("__"):
            setattr(owner, name, _replaying(interpreter, getattr(owner, name)))

    def cached_np_dtype(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in np_dtypes:
            np_dtypes[name] = np_dtype(dtype)
        return np_dtypes[name]

    interpreter._patch_lang, interpreter._patch_attr = patch_lang_once, patch_with_replay
    interpreter._get_np_dtype = cached_np_dtype
    # The interpreter lacks libdevice, of which vLLM's rejection sampler takes this.
    libdevice: Any = importlib.import_module("triton.language.extra.libdevice")
    libdevice.log1p = lambda x: tl.tensor(handle(numpy.log1p(x.handle.data), x.handle.dtype), x.type)


class _Recording:
    """Stands in for the builder during one operation. `values` begins with the handles of its arguments."""

    def __init__(self, builder: Any, handles: list[Any]) -> None:
        self._builder, self._variable = builder, {id(handle): n for n, handle in enumerate(handles)}
        self.values, self.inputs = list(handles), len(handles)
        self.steps: list[tuple[Any, list[int], int]] = []
        self.is_valid = True

    def __getattr__(self, name: str) -> Any:
        if not callable(member := getattr(self._builder, name)):
            return member

        def call(*arguments: Any) -> Any:
            result = member(*arguments)
            if any(word in name for word in _IMPURE) or any(map(self.varies, arguments)):
                places = list(map(self.place_of, arguments))
                self._variable[id(result)] = place = self.place_of(None)
                self.values[place] = result
                self.steps.append((member, places, place))
            return result

        return call

    def varies(self, value: Any) -> bool:
        return value is not None and id(value) in self._variable

    def place_of(self, value: Any) -> int:
        if self.varies(value):
            return self._variable[id(value)]
        self.values.append(value)
        return len(self.values) - 1

    def plan(self, result: Any) -> Callable[[list[Any]], Any]:
        last, steps, rest = self.place_of(result.handle), self.steps, self.values[self.inputs :]

        def replay(values: list[Any]) -> Any:
            values += rest
            for member, places, place in steps:
                values[place] = member(*[values[n] for n in places])
            return _with_handle(result, values[last])

        return replay


def _with_handle(tensor: Any, handle: Any) -> Any:
    copy = object.__new__(type(tensor))
    copy.__dict__.update(tensor.__dict__, handle=handle)
    return copy


def _replaying(interpreter: Any, operation: Any) -> Any:
    tl, semantic, builder = interpreter.tl, interpreter.interpreter_semantic, interpreter.interpreter_builder
    tensor, constants = tl.tensor, (int, float, str, type(None), tl.constexpr, tl.dtype)
    plans: dict[tuple[str, ...], Any] = {}

    def record(key: tuple[str, ...], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        # Copies, since one tensor may be given twice now and two others later.
        own = [
            _with_handle(a, a.handle.clone()) if type(a) is tensor else a
            for a in (*arguments, *named.values())
        ]
        recording = _Recording(builder, [a.handle for a in own if type(a) is tensor])
        as_bool = tensor.__bool__

        def watched_bool(value: Any) -> Any:
            """A branch on a tensor's value may go the other way next time."""
            recording.is_valid &= value.handle.data.size > 1 or not recording.varies(value.handle)
            return as_bool(value)

        semantic.builder, tensor.__bool__ = recording, watched_bool
        try:
            result = operation(*own[: len(arguments)], **dict(zip(named, own[len(arguments) :], strict=True)))
        finally:
            semantic.builder, tensor.__bool__ = builder, as_bool
        plans[key] = recording.is_valid and type(result) is tensor and recording.plan(result)
        return result

    def call(*arguments: Any, **named: Any) -> Any:
        words, handles = list(named), []
        for value in (*arguments, *named.values()):
            if type(value) is tensor:
                words.append(value.type.name)
                handles.append(value.handle)
            elif isinstance(value, constants):
                words.append(repr(value))
            else:
                return operation(*arguments, **named)
        plan = plans.get(key := tuple(words))
        if semantic.builder is not builder or plan is False:
            return operation(*arguments, **named)
        return plan(handles) if plan else record(key, arguments, named)

    return call
