from types import SimpleNamespace

from .release import DEV, FIRST

_POSITIONS = 16


class CompletionOutput:
    def __init__(self):
        self.token_ids, self.text = [], ""
        self.finish_reason = self.stop_reason = self.generation_logits = self.request_perf_metrics = None
        self._ids_before = self._text_before = 0

    @property
    def token_ids_diff(self):
        return self.token_ids[self._ids_before :]

    @property
    def text_diff(self):
        return self.text[self._text_before :]


class RequestOutput:
    """Nothing is decoded until one is awaited, so that what was submitted together runs together."""

    def __init__(self, llm, row, params, streaming):
        self._llm, self._row, self._params, self._streaming = llm, row, params, streaming
        self._error, self._done = None, False
        self.outputs = [CompletionOutput()]
        self.decoding_iter, self.context_logits = 0, None
        if DEV:
            self.spec_dec_totals = self.per_pos_drafted = self.per_pos_accepted = None

    def __iter__(self):
        return self

    def __next__(self):
        if self._done:
            raise StopIteration
        self._llm._run_pending()
        if self._error:
            raise self._error
        self.decoding_iter = self.decoding_iter + 1 if self._streaming else len(self._row.steps)
        self._respond(self._row.steps[: self.decoding_iter])
        return self

    def result(self, timeout=None):
        for _ in self:
            pass
        return self

    def _respond(self, steps):
        (output,), params = self.outputs, self._params
        output._ids_before, output._text_before = len(output.token_ids), len(output.text)
        output.token_ids = [token for step in steps for token in step.tokens]
        self._count(steps)
        self._done = len(steps) == len(self._row.steps)
        if self._done:
            self._finish(output)
        if params.detokenize:
            text = self._llm._decode(output.token_ids, special_tokens=not params.skip_special_tokens)
            output.text = text if self._done else text.rstrip("\ufffd")
            for stop in () if FIRST else params.stop or ():
                if stop in output.text:
                    output.text = "".join(
                        output.text.partition(stop)[: 1 + params.include_stop_str_in_output]
                    )
                    output.finish_reason, output.stop_reason, self._done = "stop", stop, True
                    break

    def _finish(self, output):
        import torch

        output.finish_reason = self._row.finish_reason
        if self._params.return_generation_logits:
            output.generation_logits = torch.stack(self._row.logits[: len(output.token_ids)])
        for reason, word in self._params._stops():
            if output.finish_reason == "stop" and output.token_ids[-len(word) :] == word:
                output.stop_reason = reason
                if not self._params.include_stop_str_in_output:
                    del output.token_ids[-len(word) :]
                break

    def _count(self, steps):
        if not FIRST:
            self.avg_decoded_tokens_per_iter = len(self.outputs[0].token_ids) / len(steps)
        drafted, accepted = sum(len(step.draft) for step in steps), sum(step.accepted for step in steps)
        if DEV and drafted:
            self.spec_dec_totals = (accepted, drafted)
            self.per_pos_drafted = [sum(len(step.draft) > at for step in steps) for at in range(_POSITIONS)]
            self.per_pos_accepted = [sum(step.accepted > at for step in steps) for at in range(_POSITIONS)]
        if self._params.return_perf_metrics:
            totals = SimpleNamespace(
                total_draft_tokens=drafted * DEV, total_accepted_draft_tokens=accepted * DEV
            )
            self.outputs[0].request_perf_metrics = SimpleNamespace(speculative_decoding=totals)
