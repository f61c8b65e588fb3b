"""Each eval in evals.py runs from dataset to scores, against a stand-in model on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import evals
from tastetest import Eval

FORMATS = {"date": "2026-01-31", "date-time": "2026-01-31T12:00:00Z", "time": "12:00:00Z"}


def example(schema, root):
    """The simplest value that fits a JSON schema."""
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else example(schema["anyOf"][0], root)
    if schema["type"] == "object":
        return {name: example(field, root) for name, field in schema["properties"].items()}
    if schema["type"] == "array":
        return [example(schema["items"], root)]
    if schema.get("format") in FORMATS:
        return FORMATS[schema["format"]]
    return {"string": "text", "boolean": True}.get(schema["type"], schema.get("minimum", 1))


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        text = json.dumps(example(schema, schema)) if schema else "An answer."
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("spec", [e for e in vars(evals).values() if isinstance(e, Eval)], ids=lambda e: e.name)
def test_every_row_is_scored(spec, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
        results = spec.run(
            "stand-in", list(spec.prompts), judge_model="stand-in", out=tmp_path, concurrency=2, limit=100
        )
        server.shutdown()
    assert len(results) > 0
    assert set(results["error"]) == {""}
