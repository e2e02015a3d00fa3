"""A real Git repository, served over loopback HTTP by `git http-backend` behind a token."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import nbformat

_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
}


def notebook_text(*cells):
    cells = [nbformat.v4.new_code_cell(dedent(cell).strip()) for cell in cells]
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells))


class Repository:
    def __init__(self, folder, *options):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main", *options)

    def git(self, *arguments):
        command, env = ["git", *map(str, arguments)], os.environ | _ISOLATED
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True).strip()

    def commit(self, files=None):
        """Writes files, given as text by path, and gives the id of the new commit."""
        for path, text in (files or {}).items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD")

    def track(self, pattern):
        """Keeps the matching files of later commits in Git LFS."""
        self.git("lfs", "install", "--local")
        self.git("lfs", "track", pattern)

    def add_submodule(self, name, url, commit):
        self.git("config", "--file=.gitmodules", f"submodule.{name}.path", name)
        self.git("config", "--file=.gitmodules", f"submodule.{name}.url", url)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{name}")
        (self.folder / name).mkdir()
        return self.commit()


class GitServer(Repository):
    """`with GitServer(folder) as server:` gives `url`, `token` and `commit(files)`."""

    token = "s3cret-token-0123456789"

    def __enter__(self):
        self.is_down = False
        self.answers = threading.Event()
        """While it is clear, requests hang."""
        self.answers.set()
        self.credentials = []
        """The `user:password` of each request; empty text for one with none."""
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/{self.folder.name}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.answers.set()
        self._http.shutdown()
        self._http.server_close()

    @property
    def url_with_token(self):
        return self.url.replace("://", f"://someone:{self.token}@")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        owner.credentials.append(given.decode())
        owner.answers.wait()
        if owner.is_down:
            return self._reply(503, [])
        if owner.token not in given.decode().split(":", 1):
            return self._reply(401, [("WWW-Authenticate", 'Basic realm="git"')])
        path, _, query = self.path.partition("?")
        if "/info/lfs/" in path:
            return self._large_files(path, body)
        request = {
            "GIT_PROJECT_ROOT": str(owner.folder.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        env = os.environ | _ISOLATED | request
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = reply.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._reply(int(headers.pop("Status", "200")[:3]), headers.items(), content)

    do_POST = do_GET

    def _large_files(self, path, body):
        """Answers Git LFS's batch and download requests from the repository's own objects."""
        name, _, asked = path.strip("/").partition(".git/info/lfs/objects/")
        stored = self.server.owner.folder.with_name(name) / ".git/lfs/objects"
        if asked != "batch":
            return self._reply(200, [], next(stored.rglob(asked)).read_bytes())
        objects = json.loads(body)["objects"]
        for one in objects:
            address = f"http://{self.headers['Host']}{path.removesuffix('batch')}{one['oid']}"
            if any(stored.rglob(one["oid"])):
                one["actions"] = {"download": {"href": address}}
            else:
                one["error"] = {"code": 404, "message": "Object does not exist"}
        kind = [("Content-Type", "application/vnd.git-lfs+json")]
        return self._reply(200, kind, json.dumps({"objects": objects}).encode())

    def _reply(self, status, headers, content=b""):
        try:
            self.send_response(status)
            for name, value in [*headers, ("Content-Length", len(content))]:
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *arguments):
        pass
