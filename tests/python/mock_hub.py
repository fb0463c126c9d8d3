"""A Hub on loopback, with its weights on a second server, as the real one has a CDN."""

import hashlib
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME, SHORT_NAME = "someone/tiny", "tiny"


@dataclass
class Request:
    server: str
    method: str
    url: str
    headers: dict


def is_large(name):
    return name.endswith(".safetensors")


def hash_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=(), body=b"", cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])
            self.close_connection = cut_at is not None

    def send_file(self, name, content, headers):
        faults = self.server.hub.faults[name]
        fault = faults.pop(0) if faults and self.command == "GET" else None
        if isinstance(fault, int):
            return self.reply(fault, {"Retry-After": 0})
        if fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        first = int(self.headers.get("Range", "bytes=0-")[6:-1]) * (fault != "ignore range")
        if first:
            headers |= {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}
        cut_at = len(content) // 3 if fault == "cut" else None
        return self.reply(206 if first else 200, headers, content[first:], cut_at)

    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append(Request(self.server.role, self.command, self.path, dict(self.headers)))
        if self.server.role == "cdn":
            _, commit, name = path.split("/")
            return self.send_file(name, hub.commits[commit][name], {})
        if hub.delays:
            time.sleep(hub.delays.pop(0))
        if hub.refusal:
            return self.reply(*hub.refusal)
        if path.startswith(f"/{SHORT_NAME}/"):
            return self.reply(307, {"Location": f"/{NAME}/{path.split('/', 2)[2]}"})
        if not path.startswith(f"/{NAME}/resolve/"):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        revision, name = map(unquote, path.split("/", 5)[4:])
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers, content = {"X-Repo-Commit": commit}, hub.commits[commit].get(name)
        if content is None:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        tag = f'"{hash_of(name, content)}"'
        if not is_large(name):
            return self.send_file(name, content, headers | {"ETag": tag})
        headers |= {"X-Linked-Etag": tag, "X-Linked-Size": len(content)}
        return self.reply(302, headers | {"Location": f"{hub.urls['cdn']}/{commit}/{name}"})

    do_HEAD = do_GET


class MockHub:
    def __init__(self):
        self.commits, self.refs, self.requests = {}, {}, []
        self.faults = defaultdict(list)  # per file: what its next downloads meet
        self.refusal = None  # a status and headers for every request
        self.delays = []  # seconds before each of its next answers
        self.servers, self.urls = [], {}
        for role in ("hub", "cdn", "proxy"):  # a proxy is sent whole URLs, and plays the Hub
            server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
            server.hub, server.role = self, role
            server.handle_error = lambda *arguments: None  # clients hang up on purpose
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            self.servers.append(server)
            host = "localhost" if role == "cdn" else "127.0.0.1"
            self.urls[role] = f"http://{host}:{server.server_port}"

    def publish(self, folder, ref="main"):
        commit = hashlib.sha1(bytes(len(self.commits))).hexdigest()
        self.commits[commit] = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.refs[ref] = commit
        return commit

    def downloads(self, name=""):
        return [r for r in self.requests if r.method == "GET" and r.url.endswith(name)]

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()
