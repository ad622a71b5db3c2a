"""Times the turns of a long `chidori chat`, and sizes its journal.

uv run tests/benchmarks/chat.py [TURNS [DOCUMENT_BYTES]]

Messages are 500 bytes and replies 1,000, of seeded random letters. The model is a loopback server
that answers at once, so a turn's time is Chidori's own, the provider's request included.
"""

import http.server
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from measuring import text


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests = 0

    def do_POST(self):
        Model.requests += 1
        size = len(self.rfile.read(int(self.headers["content-length"])))
        usage = {"prompt_tokens": size // 4, "completion_tokens": 250}
        usage["prompt_tokens_details"] = {"cached_tokens": max(0, size // 4 - 400)}
        choice = {"index": 0, "delta": {"content": text(1000)}, "finish_reason": "stop"}
        chunk = {"model": "gpt-4o-mini", "choices": [choice], "usage": usage}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def converse(folder, turns, document=0):
    """Yield each turn's number and seconds, and the journal."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = os.environ | {"CHIDORI_OPENAI_COMPAT_URL": f"http://127.0.0.1:{server.server_port}/v1"}
    command = [Path(sys.executable).with_name("chidori"), "chat", "-m", "compat/gpt-4o-mini"]
    command += ["-s", text(document)] if document else []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    (folder := Path(folder, "chat")).mkdir()
    with subprocess.Popen(command, cwd=folder, env=env, bufsize=0, **pipes) as chat:

        def await_prompt():
            shown = b""
            while not shown.endswith(b"you> "):
                shown += chat.stdout.read(65536) or sys.exit("The chat ended early.")

        await_prompt()
        for turn in range(1, turns + 1):
            began = time.perf_counter()
            chat.stdin.write(f"{text(500)}\n".encode())
            await_prompt()
            yield turn, time.perf_counter() - began, *folder.glob(".chidori/runs/*/records.jsonl")
        chat.stdin.close()
    server.shutdown()


def main(turns=2000, document=0):
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for turn, seconds, journal in converse(folder, turns, document):
            times.append(seconds)
            if turn in (20, 200, 400, 1000, turns):
                ratio = journal.stat().st_size / (1500 * turn + document)
                took = statistics.median(times[-10:]) * 1000
                print(
                    f"turn {turn:>5,}: {took:4.0f} ms, journal {ratio:.2f}x the text, {Model.requests:,} requests",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
