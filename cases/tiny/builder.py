"""What the store asks of its worker. Finding a stored model must not cost an import of torch."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from specparity.backends import fingerprint
from specparity.backends.checkpoint import Checkpoint

from .names import parse_name
from .sources import read_config


class TinyModelBuilder:
    def release(self) -> str:
        return version("transformers")

    def identity(self, model: str, options: Mapping[str, Any]) -> str:
        return Checkpoint(model, options).fingerprint()

    def config_identity(self, name: str, options: Mapping[str, Any]) -> str:
        return fingerprint.digest(read_config(parse_name(name).source, options))

    def tiny_model(self, folder: str, name: str, options: Mapping[str, Any]) -> None:
        from .random_model import write_tiny_model

        write_tiny_model(Path(folder), name, options)

    def noisy_copy(self, folder: str, model: str, error_rate: float, options: Mapping[str, Any]) -> None:
        from .noisy_copy import write_noisy_copy

        write_noisy_copy(Path(folder), model, error_rate, options)

    def eagle_head(self, folder: str, model: str, options: Mapping[str, Any], layout: str) -> None:
        from .eagle_head import write_eagle_head

        write_eagle_head(Path(folder), Checkpoint(model, options), layout)

    def eagle3_head(self, folder: str, model: str, options: Mapping[str, Any], layout: str) -> None:
        from .eagle3_head import write_eagle3_head

        write_eagle3_head(Path(folder), Checkpoint(model, options), layout)

    def medusa_head(self, folder: str, model: str, options: Mapping[str, Any], k: int) -> None:
        from .medusa_head import write_medusa_head

        write_medusa_head(Path(folder), Checkpoint(model, options), k)

    def mtp_copy(self, folder: str, model: str, options: Mapping[str, Any]) -> None:
        from .mtp_copy import write_mtp_copy

        write_mtp_copy(Path(folder), Checkpoint(model, options))

    def script_model(
        self, folder: str, name: str, options: Mapping[str, Any], script: Mapping[str, Any]
    ) -> None:
        from .script_model import write_script_model

        write_script_model(Path(folder), name, options, script)

    def script_drafter(self, folder: str, model: str, k: int) -> None:
        from .script_model import write_script_drafter

        write_script_drafter(Path(folder), model, k)
