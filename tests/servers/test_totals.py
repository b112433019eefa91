"""Totals from /metrics, beside other clients."""

from itertools import count

import pytest

from specparity.backends import Counters
from specparity.backends.openai import totals


class Server:
    def __init__(self):
        self.drafted, self.others = iter(lambda: 8, None), iter(lambda: 0, None)

    def counters(self):
        return Counters(drafted=next(self.drafted), accepted=4)

    def others_requests(self):
        return next(self.others)


@pytest.fixture
def read_once(monkeypatch):
    monkeypatch.setattr(totals.time, "sleep", lambda _: None)
    own = totals.OwnTotals(server := Server())
    assert own.read().drafted == 8
    return server, own


def test_a_request_of_another_client_that_is_still_running_spoils_them(read_once):
    server, own = read_once
    server.drafted = count(9)
    assert own.read() is None


def test_our_own_requests_are_waited_for(read_once):
    server, own = read_once
    server.others = iter([-3, -1, 0])
    assert (own.read().drafted, list(server.others)) == (8, [])
