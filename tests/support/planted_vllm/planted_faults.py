"""Plants faults in real vLLM's verify step, as its `worker_extension_cls`.

PLANTED_FAULTS maps prompt lengths to faults. Each fires once for a request, and appends the prompt's
length and the output index that it corrupted to the file PLANTED_LOG.
"""

import json
import os
from pathlib import Path

from vllm.v1.worker.gpu_model_runner import GPUModelRunner

FAULTS = json.loads(os.environ["PLANTED_FAULTS"])
NOT_BEFORE = 6
EMPTY = -1

healthy = GPUModelRunner._sample
fired = set()


class Extension:
    pass


def wrong_accept(emitted, draft):
    """The draft's rejected token is kept, in place of the target's."""
    if len(emitted) <= len(draft):
        return len(emitted) - 1, [*emitted[:-1], draft[len(emitted) - 1]]
    return None


def zero_bonus(emitted, draft):
    return (len(draft), [*emitted[:-1], 0]) if len(emitted) > len(draft) else None


def dropped_token(emitted, draft):
    return (0, emitted[1:]) if len(emitted) > 2 else None


def crash(emitted, draft):
    raise IndexError("planted")


def faulty(self, logits, drafts):
    output = healthy(self, logits, drafts)
    if drafts is None:
        return output
    rows = drafts.draft_token_ids.split(drafts.num_draft_tokens)
    for request_id, draft, row in zip(self.input_batch.req_ids, rows, output.sampled_token_ids, strict=True):
        request = self.requests[request_id]
        fault, done = FAULTS.get(str(request.num_prompt_tokens)), len(request.output_token_ids)
        if fault and len(draft) and done >= NOT_BEFORE and request_id not in fired:
            change = globals()[fault](row[row != EMPTY].tolist(), draft.tolist())
            if change:
                fired.add(request_id)
                row.fill_(EMPTY)[: len(change[1])] = row.new_tensor(change[1])
                with Path(os.environ["PLANTED_LOG"]).open("a") as log:
                    print(request.num_prompt_tokens, done + change[0], file=log)
    return output


GPUModelRunner._sample = faulty
