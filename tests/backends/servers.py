"""Real servers of the tests' own, and a stand-in for what those cannot be made to do."""

import json
import os
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from needs import free_port, need, serving

from lablib.sampling import GREEDY

MODEL = "smol"
TEMPLATE = """{{ range $i, $m := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if or (ne .Role "assistant") (ne (len (slice $.Messages $i)) 1) }}<|im_end|>
{{ if eq (len (slice $.Messages $i)) 1 }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}"""


@contextmanager
def server(home, command=("ollama", "serve"), **variables):
    need(shutil.which("ollama"), "there is no Ollama server here: only the conda route installs one")
    host = f"127.0.0.1:{free_port()}"
    env = os.environ | {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    env |= {"HOME": str(home), "OLLAMA_MODELS": str(home / "models")} | variables
    with serving(command, f"http://{host}", home / f"{host[-5:]}.log", env=env) as process:
        yield host, env, process


def ask(backend, request, sampler=GREEDY, limit=8):
    return next(backend.replies([request], sampler, limit))


@contextmanager
def llama_server(home, *options):
    """Serves the weights that Ollama converted. .ci/run installs it beside the course's environment."""
    program = shutil.which("llama-server") or shutil.which("llama-server", path=f"{sys.prefix}/llama.cpp/bin")
    need(program, "llama-server is not installed")
    manifest = json.loads(next((home / "models/manifests").rglob(f"{MODEL}/latest")).read_bytes())
    digest = next(layer["digest"] for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
    port = free_port()
    command = [program, "-m", home / "models/blobs" / digest.replace(":", "-"), "--alias", MODEL, "--offline"]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--threads",
        str(torch.get_num_threads()),
        *options,
    ]
    with serving(command, f"http://127.0.0.1:{port}/health", home / f"{port}.log") as process:
        yield f"http://127.0.0.1:{port}/v1", process


@contextmanager
def stand_in(answer):
    """A server at which `answer(path, body, headers)` gives a status, and JSON or a list of events."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            status, reply = answer(self.path, body, self.headers)
            is_stream = isinstance(reply, list)
            form = "{}\n" if self.path.startswith("/api/") else "data: {}\n\n"
            text = (
                "".join(form.format(json.dumps(each)) for each in reply) if is_stream else json.dumps(reply)
            )
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(text.encode() + b"\n")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}"
        finally:  # or its thread would spin on the closed socket, and slow every later test
            running.shutdown()
