"""Parses the YAML of a deployment or a config file, within limits."""

from itertools import chain
from typing import Any

import yaml

from specparity.cases.limits import DEEPEST_NESTING, LAUNCH_FILE, MOST_ALIASED_VALUES, TOO_DEEP
from specparity.launch.unknowns import Place


class AsWrittenLoader(yaml.SafeLoader):
    """Leaves numbers and booleans as text, since they become words of a command: 0.90 is not 0.9."""


def _as_written(loader: yaml.SafeLoader, node: Any) -> str:
    # A zero byte would pass for the edge of a hole, and no path can hold a surrogate.
    return loader.construct_scalar(node).replace("\0", "").encode(errors="replace").decode()


for _kind in ("str", "int", "float", "bool", "timestamp", "binary", "value"):
    AsWrittenLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _as_written)


def yaml_documents(text: str, file: str, loader: type[yaml.SafeLoader] = AsWrittenLoader) -> list[Any]:
    try:
        _check_size(list(yaml.compose_all(text, yaml.SafeLoader)), Place(file, 1))
        return [document for document in yaml.load_all(text, loader) if document is not None]
    except RecursionError:
        raise Place(file, 1).error(TOO_DEEP) from None
    except (yaml.YAMLError, OverflowError, ValueError, LookupError, TypeError, AttributeError) as error:
        # PyYAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise Place(file, mark.line + 1 if mark else 1).error(
            "This YAML has a tag, such as !override, that specparity does not read. Write the value out."
            if "for the tag" in str(getattr(error, "problem", ""))
            else "This is not valid YAML. Indent with spaces, and check the quotes."
        ) from None


def _check_size(roots: list[yaml.Node], place: Place) -> None:
    """Before any value is built, since a few lines of aliases can stand for billions."""
    room = MOST_ALIASED_VALUES + LAUNCH_FILE.size
    waiting = [(root, 0) for root in roots]
    while waiting:
        node, depth = waiting.pop()
        if depth > DEEPEST_NESTING:
            raise place.error(TOO_DEEP)
        if isinstance(node, yaml.CollectionNode):
            children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            waiting += ((child, depth + 1) for child in children)
        room -= len(node.value) + 1
        if room < 0:
            raise place.error(
                f"Aliases expand beyond the limit of {MOST_ALIASED_VALUES:,} values. Use fewer."
            )
