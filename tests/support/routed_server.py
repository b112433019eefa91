"""A small HTTP server on loopback, for the stand-ins of engines' servers."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HttpError(Exception):
    """Its arguments are the status and the JSON of the reply."""


class RoutedServer(ThreadingHTTPServer):
    """`routes` maps a path to a function of the body and the key. One that yields gives a stream."""

    request_queue_size = 64

    def __init__(self, routes):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.url = routes, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            if self.path not in self.server.routes:
                raise HttpError(404, {"detail": "Not Found"})
            status, reply = 200, self.server.routes[self.path](body, key)
        except HttpError as error:
            status, reply = error.args
        if isinstance(reply, Iterator):
            text = "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in reply)
        else:
            text = reply.decode() if isinstance(reply, bytes) else json.dumps(reply)
        # The client may have been killed.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *arguments):
        return
