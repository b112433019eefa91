"""A server with OpenAI's bare API, which gives no ids, scores or counters, and misbehaves on request.

It stands in for the network and for gateways, not for an engine: it answers with the prompt itself.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OPENAI_FIELDS = {
    *("model", "prompt", "messages", "max_tokens", "temperature", "top_p", "stop", "seed"),
    *("frequency_penalty", "presence_penalty", "stream", "stream_options"),
}


class TextServer(ThreadingHTTPServer):
    """`faults` maps a prompt to a function that takes the handler and answers in its place."""

    def __init__(self, faults=None, model="m", key=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.faults, self.model, self.key = faults or {}, model, key
        self.prompts = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        given = self.headers.get("Authorization")
        if self.server.key and given != f"Bearer {self.server.key}":
            self.fail(401, f"Incorrect API key: {given}")
        elif self.path == "/v1/models":
            self.send(200, json.dumps({"data": [{"id": self.server.model}]}))
        else:
            self.fail(404, "Not found")

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/completions"):
            return self.fail(404, "Not found")
        if unknown := self.body.keys() - _OPENAI_FIELDS:
            return self.fail(400, f"Unrecognized arguments: {unknown}")
        self.prompt = self.body.get("prompt") or self.body["messages"][-1]["content"]
        self.server.prompts.append(self.prompt)
        return self.server.faults.get(self.prompt, Handler.answer)(self)

    def answer(self, text=None, **message):
        text = self.prompt if text is None else text
        if not self.body.get("stream"):
            return self.send(200, json.dumps({"choices": [self._choice("message", text, "stop", message)]}))
        choices = [self._choice("delta", part, None, {}) for part in text] + [
            self._choice("delta", "", "stop", message)
        ]
        events = [json.dumps({"choices": [choice]}) for choice in choices]
        return self.send(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def _choice(self, kind, text, ending, message):
        content = {kind: {"content": text, **message}} if "messages" in self.body else {"text": text}
        return {"index": 0, "finish_reason": ending, **content}

    def fail(self, status, message):
        self.send(status, json.dumps({"error": {"message": message}}))

    def send(self, status, text, missing_bytes=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode()) + missing_bytes))
        self.end_headers()
        self.wfile.write(text.encode())
