"""Family 13: the ids are right, and the text or the stream is not."""

from ..row import Row
from .fault import Original, Site, fault, rarely


@fault(13, "frontend.detokenise", "a character of several tokens in an accepted block")
def character_split(site: Site, detokenise: Original, row: Row, final: bool) -> str:
    """Inside a block, the detokeniser does not wait for the rest of a character."""
    text: str = detokenise(row, final)
    if row.read < len(row.output) and row.steps[-1].accepted:
        text = detokenise(row, final=True)
        site.fire_at(row, len(row.output) - 1)
    return text


@fault(13, "frontend.detokenise", "a token that starts with a space, after an accepted one", held_out=True)
def spaces_lost(site: Site, detokenise: Original, row: Row, final: bool) -> str:
    """A block's later tokens are decoded without what precedes them, and lose their leading space."""
    text: str = detokenise(row, final)
    if _several(row) and text.startswith(" "):
        site.fire_at(row, len(row.output) - 1)
        return text[1:]
    return text


def _send(site: Site, row: Row, right: str, sent: str) -> str:
    if row.request.stream and sent != right:
        site.fire_at(row, row.steps[-1].start)
    return sent


@fault(13, "frontend.chunk", "a stream")
def stream_last_token_only(site: Site, chunk: Original, row: Row) -> str:
    """Of a block of several tokens, only the last is streamed."""
    right = chunk(row)
    return _send(site, row, right, site.decoder.frontend.decode(row.output[-1:]) if _several(row) else right)


@fault(13, "frontend.chunk", "a stream, in one in 8 of the steps that accept a token")
def stream_repeats(site: Site, chunk: Original, row: Row) -> str:
    """The chunk before a block is sent again with it."""
    right = chunk(row)
    again = row.steps[-2].chunk if len(row.steps) > 1 and _several(row) and rarely(row, 8) else ""
    return _send(site, row, right, again + right)


@fault(13, "frontend.chunk", "a stream, and a stop string that ends after an accepted token")
def stream_leaks_stop(site: Site, chunk: Original, row: Row) -> str:
    """The last block is streamed as it was before the stop string was cut off."""
    right, cut_off = chunk(row), ""
    if row.finish_reason == "stop" and _several(row):
        cut_off = site.decoder.frontend.decode(row.output)[len(row.text) :]
    return _send(site, row, right, right + cut_off)


def _several(row: Row) -> bool:
    return len(row.output) > row.steps[-1].start + 1
