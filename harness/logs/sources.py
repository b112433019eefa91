"""A file, standard input or a URL as a stream of text."""

import codecs
import io
import itertools
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from specparity.backends import UsageError
from specparity.cases.files.text import encoding_of, opened
from specparity.cases.limits import SCRAPE

STDIN = "-"
_CHUNK = 2**20
_KEY_VARIABLE = "SPECPARITY_API_KEY"
# Prometheus itself gives up after as long.
_SECONDS = 10.0


def source_name(source: str) -> str:
    """For reports and errors: a URL loses its credentials and its query."""
    if "://" in source:
        return re.sub(r"(?s)(?<=://).*@|[?#].*", "", source)
    return "stdin" if source == STDIN else source


def read_chunks(source: str) -> Iterator[str]:
    name = source_name(source)
    with opened(name, lambda: _open(source)) as stream:
        chunks = _chunks(stream, name)
        head = next(chunks)
        yield from codecs.iterdecode(itertools.chain([head], chunks), encoding_of(head), errors="replace")


def _open(source: str) -> io.BufferedReader:
    if source.lower().startswith(("http://", "https://")):
        return io.BufferedReader(io.BytesIO(_scrape(source)))
    if source != STDIN:
        return Path(source).open("rb")
    if sys.stdin is None:
        raise UsageError("Standard input is closed. Pipe a log into it, or name a file.")
    return io.BufferedReader(sys.stdin.buffer)  # type: ignore[arg-type]


def _chunks(stream: io.BufferedIOBase, name: str) -> Iterator[bytes]:
    chunk = bytearray()
    try:
        # read1 hands over what came before a cut, which read would lose.
        while piece := stream.read1(_CHUNK):
            chunk += piece
            if len(chunk) >= _CHUNK:
                yield bytes(chunk)
                chunk.clear()
    except EOFError:
        warnings.warn(f"{name}: The gzip data is cut off. Only what came before counts.", stacklevel=1)
    yield bytes(chunk)


def _scrape(source: str) -> bytes:
    import httpx

    name, key = source_name(source), os.environ.get(_KEY_VARIABLE, "").strip()
    deadline, body = time.monotonic() + _SECONDS, bytearray()
    try:
        url = httpx.URL(source)
        with httpx.stream(
            "GET",
            url.copy_with(path="/metrics") if url.path.rstrip("/") in ("", "/v1") else url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=_SECONDS,
            # Engines mount their metrics as a folder, and redirect to it.
            follow_redirects=True,
            # A proxy cannot reach this machine's loopback.
            trust_env=url.host not in ("127.0.0.1", "localhost", "::1"),
        ) as response:
            _check_status(name, response.status_code)
            for part in response.iter_bytes():
                body += part
                if len(body) > SCRAPE.size:
                    raise UsageError(f"{name}: {SCRAPE.refusal}")
                if time.monotonic() > deadline:
                    raise UsageError(f"{name}: The reply does not end. Save it as a file, and name that.")
    except httpx.TimeoutException:
        raise UsageError(f"{name}: No answer in {_SECONDS:g} s. Check that the server is up.") from None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
        # Their messages quote the URL or the key.
        raise UsageError(f"{name}: Cannot make a request of this. Check it, and {_KEY_VARIABLE}.") from None
    except httpx.HTTPError as error:
        raise UsageError(f"{name}: Cannot fetch it ({error}). Check that the server is up.") from None
    return bytes(body)


def _check_status(name: str, status: int) -> None:
    if status in (401, 403):
        raise UsageError(f"{name}: HTTP {status}. Put the server's key in {_KEY_VARIABLE}.")
    if status != 200:
        raise UsageError(
            f"{name}: HTTP {status}. Check the path, which is mostly /metrics. "
            "SGLang serves it with --enable-metrics, and llama.cpp with --metrics."
        )
