"""A drafter whose cache is too small, for the ExLlama stand-ins."""

from weakref import WeakKeyDictionary


def plant_overflow(decoder, capacity):
    """Once a row has outgrown the drafter's cache, the step's buffers are no longer written.

    So every later step verifies the draft of the first such step against that step's logits.
    """
    drafts, logits = WeakKeyDictionary(), WeakKeyDictionary()
    propose, forward = decoder.drafter.propose, decoder.runner.forward

    def stale(buffer, row, fresh):
        return buffer.setdefault(row, fresh) if len(row.tokens) > capacity else fresh

    def stale_drafts(lengths):
        return [stale(drafts, row, draft) for row, draft in zip(lengths, propose(lengths), strict=True)]

    def stale_logits(feeds):
        pairs = zip(feeds, forward(feeds), strict=True)
        return [stale(logits, feed.row, fresh) if feed.wanted else fresh for feed, fresh in pairs]

    decoder.drafter.propose, decoder.runner.forward = stale_drafts, stale_logits
