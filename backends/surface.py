"""Tells a release whose API has moved from a faulty one, so that the first is never given a verdict.

SURFACE = Surface("Acme", "acme", checked="2.0 to 2.3")

@SURFACE.guard
class AcmeBackend(Backend):
    def describe(self):
        SURFACE.require("acme:Engine(model, draft)", "acme:Engine.generate", "acme.types:Params(seed)")
"""

import dataclasses
import functools
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .errors import UsageError, summarise
from .protocol import Backend

_Adapter = TypeVar("_Adapter", bound=Backend)
_BAD_CALL = re.compile(
    r"unexpected keyword argument|missing .*required .*argument|positional arguments? but|multiple values",
    re.IGNORECASE,
)
# These raise on behalf of their caller.
_LOOKUPS = ("__getattr__", "__getattribute__")


@dataclasses.dataclass(frozen=True)
class Surface:
    """The part of an engine's API that an adapter uses."""

    #: The engine's name, as its users write it.
    engine: str
    #: Its top-level module, which has `__version__`.
    module: str
    #: The releases that the adapter was written for, in words.
    checked: str

    def moved(self, what: str) -> UsageError:
        version = getattr(sys.modules.get(self.module), "__version__", "")
        return UsageError(
            f"The adapter does not fit {f'{self.engine} {version}'.strip()}: {what}. Nothing was judged. "
            f"It was written for {self.checked}: use such a release with --python, or update specparity."
        )

    def require(self, *names: str) -> None:
        """Raise UsageError that lists every missing `module:Name.attribute(argument, ...)`.

        A `!` at the end is for a callable that ignores unknown keywords: it must name each argument.
        """
        if missing := list(dict.fromkeys(lack for name in names for lack in _lacks(name))):
            raise self.moved(f"it has no {', no '.join(missing)}")

    def guard(self, adapter: type[_Adapter]) -> type[_Adapter]:
        """A class decorator, for what `require` cannot see beforehand, such as the fields of a result.

        A missing name or a bad call in the adapter's own code becomes a UsageError. The same exception
        from inside the engine stays a crash.
        """
        package = sys.modules[adapter.__module__].__package__ or adapter.__module__
        for name, method in list(vars(adapter).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(adapter, name, self._guarded(method, package))
        return adapter

    def _guarded(self, method: Callable[..., Any], package: str) -> Callable[..., Any]:
        @functools.wraps(method)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            try:
                return method(*arguments, **keywords)
            except (AttributeError, ImportError, KeyError, TypeError) as error:
                misfit = not isinstance(error, TypeError) or _BAD_CALL.search(str(error))
                if misfit and f"{_raised_in(error)}.".startswith(f"{package}."):
                    raise self.moved(summarise(error).rstrip(".")) from error
                raise

        return guarded


def argument_names(target: Any) -> set[str]:
    """The keywords that a function, a dataclass or a pydantic model names, aliases too."""
    fields = getattr(target, "model_fields", None)
    if isinstance(fields, dict):
        aliases = [field.validation_alias for field in fields.values()]
        choices = [choice for alias in aliases for choice in getattr(alias, "choices", [alias])]
        return {*fields, *(choice for choice in choices if isinstance(choice, str))}
    parameters = inspect.signature(target).parameters.values()
    return {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def _lacks(name: str) -> Iterator[str]:
    module, _, rest = name.partition(":")
    path, _, arguments = rest.rstrip(")!").partition("(")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        yield f"module {module}"
        return
    place = module
    for attribute in path.split(".") if path else ():
        place += f".{attribute}"
        if not hasattr(found, attribute):
            yield place
            return
        found = getattr(found, attribute)
    if (wanted := re.findall(r"\w+", arguments)) and (name.endswith("!") or not _takes_any_keyword(found)):
        known = argument_names(found)
        yield from (f"argument {argument!r} of {place}" for argument in wanted if argument not in known)


def _takes_any_keyword(target: Any) -> bool:
    """As a wrapper does, of whose arguments nothing can be known before the call."""
    if hasattr(target, "model_fields"):
        return False
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(target).parameters.values())


def _raised_in(error: BaseException) -> str:
    """The module whose statement failed."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [
        frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name not in _LOOKUPS
    ]
    return str([module for module in modules if "importlib" not in module][-1])
