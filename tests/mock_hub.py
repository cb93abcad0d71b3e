"""As much of the Hugging Face hub's HTTP interface as its real client needs to upload and download, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Repository:
    private: bool = True
    commits: dict = field(default_factory=dict)  # each a dictionary of files, the latest last
    large: dict = field(default_factory=dict)  # the name of each stored large file, by its hash

    @property
    def files(self):
        return self.at("main")[1]

    def at(self, revision):
        sha = next(reversed(self.commits), "0" * 40) if revision == "main" else revision
        return sha, self.commits.get(sha, {}) if revision == "main" else self.commits[sha]

    def commit(self, files):
        self.commits[sha := hashlib.sha1(repr([*self.commits, files]).encode()).hexdigest()] = files
        self.large |= {sha256(content): name for name, content in files.items() if name.endswith(".safetensors")}
        return sha


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self):
        body, status, headers = self.rfile.read(int(self.headers.get("Content-Length", 0))), 200, {}
        try:
            result = self.route(unquote(urlsplit(self.path).path), body, headers)
        except KeyError:
            status, result, headers = 404, {"error": "not found"}, {"X-Error-Code": "RepoNotFound"}
        content = result if isinstance(result, bytes) else json.dumps(result).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def route(self, path, body, headers):
        hub, blobs, url = self.server.repositories, self.server.blobs, self.server.url
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            hub.setdefault(name, Repository(asked.get("private", asked.get("visibility") == "private")))
            return {"url": f"{url}/{name}"}
        if path == "/api/validate-yaml":
            return {}
        if path.startswith("/blob/"):
            blobs[path.removeprefix("/blob/")] = body
            return {}
        if path.endswith(".git/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            return {
                "objects": [each | {"actions": {"upload": {"href": f"{url}/blob/{each['oid']}"}}} for each in objects]
            }
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/([^/]+))?(?:/([^/]+))?(?:/(.+))?", path)
        name, action, revision, file = found.groups()
        repository = hub[name]
        if action == "lfs-files":
            for sha in json.loads(body)["deletions"]["sha"] if body else ():
                del repository.large[sha]
            about = {"oid": "", "pushedAt": "2020-01-01T00:00:00.000Z", "size": 1}
            return [about | {"fileOid": sha, "filename": name} for sha, name in repository.large.items()]
        sha, files = repository.at(revision or "main")
        match action:
            case None | "revision":
                siblings = [{"rfilename": name} for name in files]
                return {"id": name, "sha": sha, "private": repository.private, "siblings": siblings}
            case "tree":
                return [{"type": "file", "path": n, "size": len(c), "oid": sha256(c)[:40]} for n, c in files.items()]
            case "resolve":
                headers |= {"X-Repo-Commit": sha, "ETag": f'"{sha256(files[file])}"'}
                return files[file]
            case "preupload":
                modes = {True: "lfs", False: "regular"}
                return {
                    "files": [
                        {"path": path, "uploadMode": modes[path.endswith(".safetensors")], "shouldIgnore": False}
                        for path in (each["path"] for each in json.loads(body)["files"])
                    ]
                }
            case "super-squash":
                repository.commits = {}
                repository.commit(files)
                return {}
            case "commit":
                files = dict(files)
                for line in map(json.loads, body.splitlines()):
                    kind, value = line["key"], line["value"]
                    if kind == "deletedFile":
                        del files[value["path"]]
                    elif kind != "header":
                        is_large = kind == "lfsFile"
                        files[value["path"]] = blobs[value["oid"]] if is_large else base64.b64decode(value["content"])
                sha = repository.commit(files)
                return {"commitUrl": f"{url}/{name}/commit/{sha}", "commitOid": sha}
        raise KeyError(path)


@contextmanager
def serving(patch, cache):
    """Point the client at a mock, and yield its repositories by name."""
    import huggingface_hub.hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.blobs, server.url = {}, {}, f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
        }
        for name, value in constants.items():
            patch.setattr(f"huggingface_hub.constants.{name}", value)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        patch.setenv("HF_TOKEN", "hf_mock")
        patch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.repositories
        finally:
            server.shutdown()
