"""Labelling through an OpenAI-compatible endpoint: a real server, and one that limits its rate."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from _unweave_launcher import main
from unweave.core import retry
from unweave.core.llm import EndpointLLM, LocalLLM

import tiny


def test_transformers_serve_gives_the_local_replies_and_labels_a_checkpoint(subject_folder, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tiny.subject(max_position_embeddings=2048).save_pretrained(writer := tmp_path / "writer")
    tiny.tokenizer().save_pretrained(writer)
    serve = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*serve, "--dtype", "float32", "--device", "cpu"]) as server:
        try:  # the client waits for it to start, as for any lost connection
            url, talks = f"http://127.0.0.1:{port}/v1", ["apple", "the tiger sees a lemon"]
            served = EndpointLLM(url, str(writer)).generate(talks, 3)
            assert [reply.strip() for reply in served] == LocalLLM.load(writer).generate(talks, 3)
            tiny.pcd(subject_folder).save_pretrained(tmp_path / "pcd")
            sizes = "--tokens 4000 --max_units 2 --detection_texts 1 --json"
            main(["label", str(tmp_path / "pcd"), "--llm", url, "--llm_model", str(writer), *sizes.split()])
        finally:
            server.kill()
    report = json.loads(capsys.readouterr().out)
    assert report["llm"] == "writer" and report["replies"] >= 2
    assert report["unparsed"] == report["replies"] - report["labelled"]  # random weights never answer yes or no


class Limited(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.pop(0)
        if status is None:
            return self.connection.close()
        body = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Yes."}}]}).encode()
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)


def test_rate_limits_and_lost_connections_are_waited_out_and_a_bad_key_is_not(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Limited) as server:
        server.statuses = [429, 503, None, 429, 200, 401, 200]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        llm = EndpointLLM(f"http://127.0.0.1:{server.server_port}/v1")
        assert llm.score(["Is it?"], [""], [["Yes", "No"]]) == [[1, 0]]
        with pytest.raises(OSError, match="401"):
            llm.generate(["Is it?"], 5)
        server.shutdown()
    assert server.statuses == [200]
