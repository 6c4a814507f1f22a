"""Stands between a replica and the S3 server, to count requests and to cause trouble."""

import http.client
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def pass_on(self):
        relay = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.requests.append(request := f"{self.command} {self.path}")
        relay.before(request)
        self.close_connection = True
        if relay.is_down:
            return
        del self.headers["Expect"]
        with closing(http.client.HTTPConnection("127.0.0.1", relay.target)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            content = reply.read()
        if relay.loses_answer(request):
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on  # noqa: N815


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.requests, self.is_down = target, [], False
        self.before = self.loses_answer = lambda request: False
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": url}


@contextmanager
def relay_to(s3):
    with Relay(s3.port) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
