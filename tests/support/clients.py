"""Other providers' SDKs, pointed at a server of the test's own. A test that needs one that is missing is skipped."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.provider import KEY
from tastetest.protocols import protocols_at

AWS_KEYS = {"aws_access_key_id": "AKIALOOPBACK", "aws_secret_access_key": f"{KEY}-aws"}


def gemini_client(url):
    genai = pytest.importorskip("google.genai")
    return genai.Client(api_key=f"{KEY}-gemini", http_options={"base_url": url})


def bedrock_client(url):
    boto3 = pytest.importorskip("boto3")
    return boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=url, **AWS_KEYS)


def recognized(path, body, at_provider=False):
    """The protocol of a POST and its body as that protocol sees it, or None if it is no call."""
    for protocol, found in protocols_at(path):
        if seen := protocol.recognize(found, body, at_provider):
            return protocol, seen
    return None


@contextmanager
def canned(content):
    """The address of a server that answers every POST with these bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
