"""Made-up drafts, and a server that counts them only in total, at /metrics, as older vLLM releases do."""

import random
import threading

from specparity.backends import Counters
from support.text_server import Handler, TextServer

K = 4


def draft(chance, keep, drafts):
    """`keep` is the chance that each next token of a draft is kept."""
    kept = [next((at for at in range(K) if chance.random() >= keep), K) for _ in range(drafts)]
    return Counters(drafted=K * drafts, accepted=sum(kept), drafts=drafts)


class DraftingServer(TextServer):
    """`keep` is by temperature."""

    def __init__(self, keep, **options):
        super().__init__(**options)
        self.RequestHandlerClass = _Drafting
        self.keep = keep
        self.totals = Counters(drafted=0, accepted=0, drafts=0)
        self.lock = threading.Lock()


class _Drafting(Handler):
    def do_GET(self):  # noqa: N802
        if self.path != "/metrics":
            return super().do_GET()
        totals = self.server.totals
        counts = {"drafts": totals.drafts, "draft_tokens": totals.drafted, "accepted_tokens": totals.accepted}
        series = [f"vllm:spec_decode_num_{name}_total {count}\n" for name, count in counts.items()]
        return self.send(200, "".join(series))

    def send(self, status, text):
        if (self.command, status) == ("POST", 200):
            keep = self.server.keep[self.body["temperature"]]
            chance = random.Random(f"{self.prompt}{self.body.get('seed')}{keep}")
            with self.server.lock:
                self.server.totals = Counters.total([self.server.totals, draft(chance, keep, drafts=40)])
        return super().send(status, text)
