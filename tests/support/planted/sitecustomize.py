"""Plants faults in real transformers' assisted decoding. The prompt's length chooses the fault."""

import itertools
import os
import time

import torch
from transformers import GenerationMixin

RAISE, DIE, HANG, WRONG_TOKEN, ZERO_TOKEN, DROP, CUT, DAMAGE, POISON, IGNORE_PROCESSORS, MUTE = range(1, 12)
POSITION = 5

healthy = GenerationMixin._assisted_decoding
poisoned = False
calls = itertools.count(1)


def meets_the_needles(input_ids):
    """In place of the prompt's length: whether it holds all these ids, on one call in PLANTED_ONE_IN."""
    needles = set(map(int, os.environ["PLANTED_NEEDLES"].split()))
    return (
        needles <= set(input_ids[0].tolist()) and next(calls) % int(os.environ.get("PLANTED_ONE_IN", 1)) == 0
    )


def faulty(self, input_ids, **arguments):
    global poisoned
    fault = input_ids.shape[1]
    if "PLANTED_NEEDLES" in os.environ:
        fault = WRONG_TOKEN if meets_the_needles(input_ids) else None
    if fault == DIE:
        os.abort()
    if fault == HANG:
        time.sleep(3600)
    if fault in (RAISE, POISON):
        poisoned = fault == POISON
        raise IndexError("index 7 is out of bounds")
    if fault == IGNORE_PROCESSORS:
        arguments["logits_processor"].clear()
    if fault == MUTE:
        arguments["streamer"].put = lambda _: None
    output = healthy(self, input_ids, **arguments).clone()
    if fault == DAMAGE:
        self.config.num_hidden_layers = 1
        self.model.rotary_emb.inv_freq.zero_()
    return corrupt(output, WRONG_TOKEN if poisoned else fault, input_ids.shape[1] + POSITION)


def corrupt(output, fault, at):
    if fault == WRONG_TOKEN and at < output.shape[1]:
        output[0, at] = 5 + (output[0, at] == 5)
    if fault == ZERO_TOKEN:
        output[0, at : at + 3] = 0
    if fault == DROP:
        return torch.cat([output[:, :at], output[:, at + 1 :]], dim=1)
    return output[:, :at] if fault == CUT else output


GenerationMixin._assisted_decoding = faulty
print("Engines print to stdout, even before the worker has taken over.", end="")
