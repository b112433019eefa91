"""trtllm-serve: strict about its fields, with token ids or text but never both, and no /tokenize."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from .release import DEV, FIRST, VERSION
from .sampling_params import SamplingParams

_SAMPLING = {
    *("max_tokens", "temperature", "top_p", "top_k", "seed", "stop", "stop_token_ids", "min_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "ignore_eos"),
    *("include_stop_str_in_output", "skip_special_tokens"),
}
_OTHER = {"model", "min_p", "stream", "stream_options"}


class Server(ThreadingHTTPServer):
    def __init__(self, llm, *, per_request_stats=False, prometheus=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.llm, self.lock = llm, threading.Lock()
        self.per_request_stats, self.prometheus = per_request_stats, prometheus
        self.totals, self.paths = [0, 0], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    @property
    def k(self):
        return self.server.llm.args.speculative_config.max_draft_len

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        card = {"id": "served", "object": "model", "owned_by": "tensorrt_llm"}
        pages = {"/v1/models": {"data": [card]}, "/version": {"version": VERSION}, "/metrics": []}
        if self.path == "/prometheus/metrics" and self.server.prometheus:
            counts = zip(("accepted", "draft"), self.server.totals, strict=True)
            lines = [
                f'trtllm_spec_decode_num_{name}_tokens_total{{model_name="m"}} {n}\n' for name, n in counts
            ]
            return self.send(200, "".join(lines))
        return self.send(200 if self.path in pages else 404, json.dumps(pages.get(self.path, {})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/completions"):
            return self.send(404, "{}")
        chat = "chat" in self.path
        try:
            if (
                extra := body.keys()
                - _SAMPLING
                - _OTHER
                - ({"messages"} if chat else {"prompt", "detokenize"})
            ):
                raise ValueError(f"{extra}: Extra inputs are not permitted")
            with self.server.lock:
                chunks = self.complete(body, chat)
        except (ValueError, RuntimeError) as error:
            return self.send(400, json.dumps({"object": "error", "message": str(error), "code": 400}))
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return self.send(200, events if body.get("stream") else json.dumps(chunks[0]))

    def complete(self, body, chat):
        llm, stream = self.server.llm, body.get("stream", False)
        given = {key: body[key] for key in body.keys() & {*_SAMPLING, "detokenize"}}
        params = SamplingParams(**{"temperature": 1.0, "top_p": 1.0, "top_k": 0} | given)
        prompt = body.get("prompt") or llm.tokenizer.apply_chat_template(
            body["messages"], add_generation_prompt=True, tokenize=False
        )
        result = llm.generate_async(
            llm.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt, params, stream
        )
        chunks = [
            {"choices": [self.choice(part, params, chat and ("delta" if stream else "message"))]}
            for part in result
        ]
        for place, count in enumerate(getattr(result, "spec_dec_totals", None) or ()):
            self.server.totals[place] += count
        usage = {"usage": {"completion_tokens": len(result.outputs[0].token_ids)}}
        return [*chunks, {"choices": [], **usage}] if stream else [chunks[0] | usage]

    def choice(self, result, params, wrapper):
        (output,) = result.outputs
        ids = None if params.detokenize else output.token_ids_diff
        choice = (
            {wrapper: {"content": output.text_diff}}
            if wrapper
            else {"text": output.text_diff, "token_ids": ids}
        )
        if not FIRST:
            choice["avg_decoded_tokens_per_iter"] = result.avg_decoded_tokens_per_iter
        if DEV and self.server.per_request_stats and result.spec_dec_totals and output.finish_reason:
            accepted, drafted = result.spec_dec_totals
            at_least = [result.per_pos_drafted[0], *result.per_pos_accepted[: self.k], 0]
            choice["speculative_decoding"] = {
                "acceptance_rate": accepted / drafted,
                "acceptance_histogram": [count - more for count, more in pairwise(at_least)],
                "num_spec_tokens": self.k,
                "total_accepted_draft_tokens": accepted,
                "total_draft_tokens": drafted,
                "num_spec_steps": result.per_pos_drafted[0],
            }
        return {
            "index": 0,
            "finish_reason": output.finish_reason,
            "stop_reason": output.stop_reason,
            **choice,
        }

    def send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
