"""A second model runner for real vLLM, as its `worker_extension_cls`. PLANTED_RUNNER chooses one.

The `wasteful` runner throws away some of a sampled request's drafts, and the `fixed` one next to none.
Either keeps a step's first token, so the outputs keep their distribution and greedy ones do not change.
"""

import os
import random

from vllm.v1.worker.gpu_model_runner import GPUModelRunner

# The public report's acceptance fell by an eighth.
WASTED = {"wasteful": 0.16, "fixed": 0.01}.get(os.environ.get("PLANTED_RUNNER"), 0)
EMPTY = -1

healthy = GPUModelRunner._sample
chance = random.Random(0)


class Extension:
    pass


def wasteful(self, logits, drafts):
    output = healthy(self, logits, drafts)
    for request_id, row in zip(self.input_batch.req_ids, output.sampled_token_ids, strict=True):
        if self.requests[request_id].sampling_params.temperature and chance.random() < WASTED:
            row[1:] = EMPTY
    return output


GPUModelRunner._sample = wasteful
