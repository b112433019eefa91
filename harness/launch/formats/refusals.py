"""Files that start no server that specparity could start. Each gets its name, and the way out."""

import ast
import contextlib
import json
import re
import shlex
from typing import Any, NoReturn

from specparity.backends.redaction import Redactor
from specparity.launch.formats.service import LaunchFile

_AS_SHELL = "If it is a shell script, name it *.sh."


def is_python(file: LaunchFile) -> bool:
    imports = re.search(r"(?m)^(from [\w.]+ import |import \w)|^(\w+ *= *)?LLM\(", file.text)
    return file.suffix in (".py", ".ipynb") or bool(imports and _python_tree(file.text))


def python_script(file: LaunchFile) -> NoReturn:
    given = _llm_arguments(file.text)
    spec = json.dumps(given["speculative_config"], default=str) if "speculative_config" in given else "SPEC"
    backend = "sglang" if "sglang" in file.text and "vllm" not in file.text else "vllm"
    command = f"specparity run --backend {backend} --model {shlex.quote(str(given.get('model', 'MODEL')))}"
    raise file.place().error(
        "This is a Python script, and --launch reads only what starts a server. Test the engine that it "
        "builds with the command below, and give its other arguments with --engine KEY=VALUE.\n"
        + Redactor().prose(f"  {command} --spec {shlex.quote(spec)}")
    )


def _python_tree(text: str) -> ast.AST | None:
    with contextlib.suppress(SyntaxError, ValueError, MemoryError):
        return ast.parse(text)
    return None


def _llm_arguments(text: str) -> dict[str | None, Any]:
    """Those of `LLM(...)` that are written out."""
    given = {}
    for node in ast.walk(_python_tree(text) or ast.Pass()):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("LLM"):
            for keyword in [*(ast.keyword("model", model) for model in node.args[:1]), *node.keywords]:
                with contextlib.suppress(ValueError, TypeError):
                    given[keyword.arg] = ast.literal_eval(keyword.value)
    return given


def is_dockerfile(file: LaunchFile) -> object:
    return re.match(r"(?:\s*(?:#|ARG ).*\n)*\s*FROM \S", file.text)


def dockerfile(file: LaunchFile) -> NoReturn:
    raise file.place().error(
        "This is a Dockerfile. Give the Compose file or the `docker run` line that starts the image, or the "
        f"server's command itself. {_AS_SHELL}"
    )


def is_helm_template(file: LaunchFile) -> object:
    return re.search(r"\{\{-? *(\.Values|\.Release|include )", file.text)


def helm_template(file: LaunchFile) -> NoReturn:
    raise file.place().error(
        f"This is a Helm template. Render it with `helm template`, and give the result. {_AS_SHELL}"
    )


def other_yaml(file: LaunchFile) -> NoReturn:
    if "model" in file.mapping:
        way_out = f"If it is vLLM's config, give --launch {shlex.quote(f'vllm serve --config {file.name}')}."
    else:
        way_out = "Pass the server's command itself, or for a Helm chart the output of `helm template`."
    raise file.place().error(
        f"This is {'JSON' if file.text.lstrip().startswith(('{', '[')) else 'YAML'}, but not a Compose file, "
        f"a Kubernetes manifest with containers, or a recipe. {way_out} {_AS_SHELL}"
    )
