"""Enough of the Hub's API, on loopback, to push a repository and to load it back."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body, repos = self.rfile.read(int(self.headers["Content-Length"])), self.server.repos
        if self.path == "/api/repos/create":
            wanted = json.loads(body)
            name = "spaces/" * (wanted.get("type") == "space") + "{organization}/{name}".format(**wanted)
            if wanted.get("sdk") == "gradio":  # as for a free account
                if wanted.get("hardware") != "zero-a10g":
                    return self.reply({"error": "Payment required"}, 402)
                self.server.hardware[name] = wanted["hardware"]
            repos.setdefault(name, {})
            return self.reply({"url": f"{self.server.url}/{name}"})
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            return self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        if match := re.match(r"/api/(?:models/)?(.+)/commit/", self.path):
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    repos[match[1]][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                if line["key"] == "deletedFile":
                    del repos[match[1]][line["value"]["path"]]
            sha = self.sha(match[1])
            return self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{match[1]}/commit/{sha}"})
        return self.reply({})

    def do_GET(self):
        match = re.match(r"(/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", unquote(urlparse(self.path).path))
        if not match or match[2] not in self.server.repos:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        # A revision other than main is kept as "user/name@revision".
        tags = (name for name in self.server.repos if name.startswith(f"{match[2]}@"))
        asked = set(urlparse(self.path).path.split("/"))
        repo = next((name for name in tags if {name.partition("@")[2], self.sha(name)} & asked), match[2])
        files = self.server.repos[repo]
        if not files and match[2].endswith("gated"):
            return self.reply({}, 403, X_Error_Code="GatedRepo")
        sha = self.sha(repo)
        if match[3] in (None, "revision"):
            return self.reply({"id": match[2], "sha": sha, "siblings": [{"rfilename": name} for name in files]})
        if match[3] == "tree" and not match[4]:
            oids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
            return self.reply(
                [{"type": "file", "path": name, "size": len(files[name]), "oid": oids[name]} for name in files]
            )
        if match[4] not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.reply(files[match[4]], ETag=f'"{hashlib.sha1(files[match[4]]).hexdigest()}"', X_Repo_Commit=sha)

    do_HEAD = do_GET

    def sha(self, repo):
        return hashlib.sha1(b"".join(self.server.repos[repo].values())).hexdigest()


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos, self.hardware, self.url = {}, {}, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()
