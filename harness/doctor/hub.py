"""A checkpoint on the Hugging Face hub. Small files go through its cache; weights are read by range."""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import huggingface_hub as hub
from huggingface_hub import constants, utils

from specparity.backends import UsageError
from specparity.backends.errors import summarise
from specparity.doctor.files import Files, UnreadableError, is_inside

# Three times the hub client's own default, since a header can take a few megabytes.
_TIMEOUT_SECONDS = 30.0
# From a server that ignores ranges we take a file's start, but do not download our way to its middle.
_MOST_SKIPPED_BYTES = 2**20
# Before each further try of a range. A checkpoint has hundreds of shards, so one failure is likely.
RETRY_PAUSES = (1.0, 3.0, 10.0)
_LONGEST_PAUSE = 60


class Repository(Files):
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self._token = options.get("token", options.get("hf_token"))
        self._cache = options.get("cache_dir") or options.get("download_dir")
        self._revision = str(options.get("revision") or "main")
        self._prefix = f"{options['subfolder']}/" if options.get("subfolder") else ""
        self._offline = bool(options.get("local_files_only") or constants.HF_HUB_OFFLINE)
        self._paths = None if self._offline else self._list()
        if self._offline and not self.on_disk("config.json"):
            raise self._error("the hub is offline or out of reach, and the model is not in its cache")

    def _list(self) -> set[str] | None:
        try:
            info = hub.HfApi().model_info(
                self.name, revision=self._revision, token=self._token, timeout=_TIMEOUT_SECONDS
            )
        except (utils.RepositoryNotFoundError, utils.RevisionNotFoundError, utils.HFValidationError) as error:
            raise self._error(summarise(error)) from error
        except utils.HfHubHTTPError:
            # Some mirrors serve files and no API.
            return None
        except Exception:
            # Which library's connection errors these are depends on the release of the hub's client.
            self._offline = True
            return None
        return {sibling.rfilename for sibling in info.siblings or ()} or None

    def listing(self) -> list[str]:
        if self._paths is None:
            config = self.on_disk("config.json")
            return sorted(path.name for path in config.parent.iterdir()) if config else []
        names = (path.removeprefix(self._prefix) for path in self._paths if path.startswith(self._prefix))
        return sorted(name for name in names if "/" not in name)

    def on_disk(self, file: str) -> Path | None:
        if self._lacks(file):
            return None
        found = hub.try_to_load_from_cache(self.name, self._prefix + file, self._cache, self._revision)
        return Path(found) if isinstance(found, str) else None

    def fetch(self, file: str) -> Path | None:
        if self._offline or self._lacks(file):
            return self.on_disk(file)
        options = {"revision": self._revision, "token": self._token, "cache_dir": self._cache}
        try:
            return Path(hub.hf_hub_download(self.name, self._prefix + file, **options))
        except Exception as error:
            if isinstance(error, utils.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
                return None
            cause = error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", 0)
            raise (self._busy if _is_busy(status) else self._error)(summarise(cause)) from error

    def read_range(self, file: str, start: int, length: int) -> tuple[bytes, int]:
        if self._lacks(file) or self.on_disk(file):
            return super().read_range(file, start, length)
        if self._offline:
            raise UnreadableError(f"the hub is offline or out of reach, and {file} is not in its cache")
        url = hub.hf_hub_url(self.name, self._prefix + file, revision=self._revision)
        headers = {"Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "identity"}
        for pause in (*RETRY_PAUSES, None):
            asked = ""
            try:
                with self._client.stream("GET", url, headers=headers) as response:
                    if response.status_code == httpx.codes.NOT_FOUND:
                        raise FileNotFoundError(file)
                    if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                        return b"", 0
                    if response.is_success:
                        return _part(response, start, length)
                    reason, asked = f"HTTP {response.status_code}", response.headers.get("retry-after", "")
                    if not _is_busy(response.status_code):
                        raise self._error(f"{reason} for {file}")
            except httpx.HTTPError as error:
                reason = summarise(error)
            if pause is not None:
                time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
        raise self._busy(f"{reason} for {file}")

    @cached_property
    def _client(self) -> httpx.Client:
        # The hub client's own session is of another library in each of its major releases.
        headers = utils.build_hf_headers(token=self._token)
        return httpx.Client(headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS)

    def _lacks(self, file: str) -> bool:
        return not is_inside(file) or (self._paths is not None and self._prefix + file not in self._paths)

    def _busy(self, reason: str) -> UsageError:
        return UsageError(
            f"The Hugging Face hub is busy or out of reach ({reason}). "
            f"Try again in a few minutes, or download {self.name} and give its folder."
        )

    def _error(self, reason: str) -> UsageError:
        return UsageError(
            f"The model {self.name!r} is not a folder, and the Hugging Face hub did not give it ({reason}). "
            "Check the name, the revision and the network. A private or gated model needs HF_TOKEN, "
            "and a gated one needs its terms accepted."
        )


def _is_busy(status: int) -> bool:
    return status == httpx.codes.TOO_MANY_REQUESTS or httpx.codes.is_server_error(status)


def _part(response: httpx.Response, start: int, length: int) -> tuple[bytes, int]:
    ranged = response.status_code == httpx.codes.PARTIAL_CONTENT
    skipped = 0 if ranged else start
    size = response.headers.get("content-range" if ranged else "content-length", "").rpartition("/")[2]
    if skipped > _MOST_SKIPPED_BYTES or not size.isdecimal():
        raise UnreadableError("the server does not answer range requests")
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) >= skipped + length:
            break
    return bytes(data[skipped : skipped + length]), int(size)
